"""Hierarchical normalization."""

import torch
from torch import Tensor


def _scale_to_squared_norm(part: Tensor, squared_norm: float) -> Tensor:
    # Dividing by the largest value first keeps the squares from overflowing or underflowing.
    max_magnitude = part.detach().abs().amax(1, keepdim=True)
    is_zero = (max_magnitude == 0).to(part.dtype)
    part = part / (max_magnitude + is_zero)
    return part * torch.rsqrt((part.square().sum(1, keepdim=True) + is_zero) / squared_norm)


class HierarchicalNorm(torch.nn.Module):
    """Replaces a descriptor network's final L2 normalization, along dimension 1.

    The first `major_dims` values are scaled to the squared norm 1 - `alpha`, and the rest to
    `alpha`. A part that is all zeros stays zero, as in `hn-exact/1`, and has a finite gradient.

    Raises:
        ValueError: Unless 1 <= `major_dims` < the input's dimension, and 0 < `alpha` < 1.
    """

    def __init__(self, major_dims: int = 16, alpha: float = 1 / 8) -> None:
        super().__init__()
        if major_dims < 1 or not 0 < alpha < 1:
            raise ValueError(
                f"expected major_dims >= 1 and 0 < alpha < 1, not {major_dims} and {alpha}"
            )
        self.major_dims, self.alpha = major_dims, alpha

    def forward(self, descriptors: Tensor) -> Tensor:
        if not torch.jit.is_tracing() and descriptors.shape[1] <= self.major_dims:
            raise ValueError(
                f"major_dims is {self.major_dims}, expected less than the dimension, "
                f"{descriptors.shape[1]}"
            )
        major, minor = descriptors[:, : self.major_dims], descriptors[:, self.major_dims :]
        return torch.cat(
            [
                _scale_to_squared_norm(major, 1 - self.alpha),
                _scale_to_squared_norm(minor, self.alpha),
            ],
            1,
        )

    def extra_repr(self) -> str:
        return f"major_dims={self.major_dims}, alpha={self.alpha}"
