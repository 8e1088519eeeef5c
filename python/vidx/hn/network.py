"""A pretrained backbone, a linear layer and the normalization."""

from __future__ import annotations

import os
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import _tensor_pickle
from .layer import HierarchicalNorm

DIMENSION = 128
BACKBONES = {"hardnet": "HardNet", "tfeat": "TFeat"}
CHECKPOINT_FILE = "checkpoint.pt"


@dataclass(frozen=True)
class NetworkConfig:
    backbone: str
    major_dims: int  # 0 for plain L2 normalization
    alpha: float


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def read_tensors(path: Path) -> Any:
    try:
        if zipfile.is_zipfile(path):
            return torch.load(path, "cpu", weights_only=True)
        return torch.load(path, "cpu", _tensor_pickle, weights_only=False)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is not a file of PyTorch weights: {error}") from error


class Network(torch.nn.Module):
    """Maps grayscale patches of shape (N, 1, 32, 32), with values from 0 to 1, to descriptors.

    A backbone distributes information over all its output dimensions. The linear layer is
    initialized to put the most discriminative directions first, so fine-tuning need not learn them.
    """

    def __init__(self, network_config: NetworkConfig, pretrained: bool = False) -> None:
        import kornia.feature  # takes seconds, and HierarchicalNorm does not need it

        super().__init__()
        self.network_config = network_config
        self.backbone = getattr(kornia.feature, BACKBONES[network_config.backbone])(
            pretrained=pretrained
        )
        if network_config.backbone == "tfeat":  # pooling before tanh is equivalent, and 25% faster
            layers = self.backbone.features
            layers[2], layers[3] = layers[3], layers[2]
        self.head = torch.nn.Linear(DIMENSION, DIMENSION)
        self.norm = (
            HierarchicalNorm(network_config.major_dims, network_config.alpha)
            if network_config.major_dims
            else torch.nn.functional.normalize
        )

    def load_backbone(self, path: Path) -> None:
        weights = read_tensors(path)
        try:
            self.backbone.load_state_dict(weights.get("state_dict", weights))
        except (RuntimeError, AttributeError) as error:
            raise ValueError(
                f"{path} does not contain weights for {self.network_config.backbone}"
            ) from error

    def forward(self, patches: Tensor) -> Tensor:
        return self.norm(self.head(self.backbone(patches)))


def load(folder: str | os.PathLike[str]) -> Network:
    """Returns the network that `vidx-hn train` saved in the directory `folder`, in eval mode.

    Raises:
        OSError: If the checkpoint cannot be read.
        ValueError: If it is not a PyTorch weights file.
    """
    checkpoint = read_tensors(Path(folder, CHECKPOINT_FILE))
    network = Network(NetworkConfig(**checkpoint["design"]))
    network.load_state_dict(checkpoint["network"])
    return network.eval()


def convert_to_tensor(pixels: NDArray[np.uint8], device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(pixels)).to(device)[:, None] / 255


@torch.no_grad()
def compute_descriptors(network: torch.nn.Module, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    device = next(network.eval().parameters()).device
    descriptors = np.empty((len(pixels), DIMENSION), np.float32)
    for start in range(0, len(pixels), 256):
        descriptors[start : start + 256] = network(
            convert_to_tensor(pixels[start : start + 256], device)
        ).cpu()
    return descriptors
