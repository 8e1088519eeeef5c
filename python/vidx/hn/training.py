"""Fine-tuning with the hardest-in-batch triplet loss of HardNet (Mishchuk and others, 2017)."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from .network import (
    CHECKPOINT_FILE,
    Network,
    NetworkConfig,
    compute_descriptors,
    convert_to_tensor,
    read_tensors,
    select_device,
)
from .patches import Patches

STEPS_PER_CHECKPOINT, HEAD_INIT_POINT_COUNT = 50, 20_000
JITTER_STDDEV = (0.05, 0.05, 0.025)  # standard deviations per affine column, in half patches


@dataclass(frozen=True)
class TrainingConfig:
    steps: int = 2500
    batch: int = 256  # matching pairs
    rate: float = 2e-4
    # HardNet's margin is 1, which a few major dimensions cannot reach. A small margin gives easy
    # pairs zero loss, so those dimensions are trained on the hard pairs that determine FPR@95.
    margin: float = 0.1
    seed: int = 0


def compute_triplet_loss(anchors: Tensor, positives: Tensor, margin: float) -> Tensor:
    """Row i of `anchors` matches only row i of `positives`. All rows are unit vectors."""
    distances = (2 - 2 * anchors @ positives.T).clamp(min=1e-6).sqrt()
    negative_distances = distances + 10 * torch.eye(len(anchors), device=anchors.device)
    hardest_negatives = torch.minimum(negative_distances.amin(0), negative_distances.amin(1))
    return (margin + distances.diagonal() - hardest_negatives).relu().mean()


def _initialize_head(network: Network, patches: Patches, rng: np.random.Generator) -> None:
    """Orders directions by the ratio of between-point variance to within-point variance."""
    first, second = (
        compute_descriptors(network.backbone, patches.pixels[rows]).astype(np.float64)
        for rows in patches.sample_matches(HEAD_INIT_POINT_COUNT, rng)
    )
    within_covariance = (first - second).T @ (first - second) / len(first)
    eigenvalues, eigenvectors = np.linalg.eigh(within_covariance)
    whitening = eigenvectors / np.sqrt(eigenvalues + eigenvalues.mean() + 1e-9)
    variances, axes = np.linalg.eigh(np.cov(first @ whitening, rowvar=False))
    weights = (whitening @ axes[:, ::-1]).T
    weights /= np.linalg.norm(weights, axis=1).mean()
    network.head.load_state_dict(
        {"weight": torch.tensor(weights), "bias": torch.tensor(-weights @ first.mean(0))}
    )


def _apply_jitter(patches: Tensor) -> Tensor:
    affine_maps = torch.eye(2, 3) + torch.randn(len(patches), 2, 3) * torch.tensor(JITTER_STDDEV)
    grid = affine_grid(affine_maps.to(patches.device), list(patches.shape), align_corners=False)
    return grid_sample(patches, grid, padding_mode="reflection", align_corners=False)


def _run_step(
    network: Network,
    optimizer: torch.optim.Optimizer,
    patches: Patches,
    training_config: TrainingConfig,
    step: int,
) -> float:
    """Seeds all randomness from the seed and `step`, so that a resumed run is identical."""
    rng = np.random.default_rng([training_config.seed, step])
    torch.manual_seed(int(rng.integers(2**62)))
    pixels = patches.pixels[patches.sample_matches(training_config.batch, rng)]
    for rotation, chunk in enumerate(np.array_split(pixels, 8, axis=1)):
        chunk[:] = np.rot90(chunk[..., ::-1] if rotation >= 4 else chunk, rotation, (2, 3))
    inputs = convert_to_tensor(np.concatenate(list(pixels)), network.head.weight.device)
    descriptors = network.train()(_apply_jitter(inputs))
    anchors, positives = descriptors.chunk(2)
    loss = compute_triplet_loss(anchors, positives, training_config.margin)
    optimizer.param_groups[0]["lr"] = training_config.rate * (1 - step / training_config.steps)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def _save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Replaces `path` atomically. The keys of `state` are part of the checkpoint format."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(temporary_path := path.with_suffix(".part"), "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


def _hash_arrays(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def train_network(
    patches: Patches,
    directory: Path,
    network_config: NetworkConfig,
    weights_path: Path | None,
    training_config: TrainingConfig,
    log_message: Callable[[str], None],
) -> Network:
    """Fine-tunes from `weights_path` or kornia's weights, resuming a checkpoint in `directory`."""
    network = Network(network_config, pretrained=weights_path is None)
    if weights_path:
        network.load_backbone(weights_path)
    run_parameters = (
        asdict(network_config)
        | asdict(training_config)
        | {
            "patches": _hash_arrays(patches.pixels, patches.points),
            "weights": _hash_arrays(*network.backbone.state_dict().values()),
        }
    )
    optimizer = torch.optim.Adam(network.to(select_device()).parameters())
    checkpoint_path, completed_steps = directory / CHECKPOINT_FILE, 0
    if checkpoint_path.exists():
        checkpoint = read_tensors(checkpoint_path)
        if changed_keys := [
            name for name, value in run_parameters.items() if checkpoint["job"][name] != value
        ]:
            raise ValueError(
                f"{directory} contains a run with different {', '.join(changed_keys)}; "
                "choose a new directory"
            )
        network.load_state_dict(checkpoint["network"])
        optimizer.load_state_dict(checkpoint["optimiser"])
        completed_steps = checkpoint["steps"]
        log_message(f"Resuming after step {completed_steps}.")
    else:
        _initialize_head(network, patches, np.random.default_rng(training_config.seed))
    while completed_steps < training_config.steps:
        steps = range(
            completed_steps,
            completed_steps := min(completed_steps + STEPS_PER_CHECKPOINT, training_config.steps),
        )
        loss = np.mean(
            [_run_step(network, optimizer, patches, training_config, step) for step in steps]
        )
        if not np.isfinite(loss):
            raise ValueError(f"the loss is not finite by step {completed_steps}; try a lower rate")
        _save_checkpoint(
            checkpoint_path,
            {
                "design": asdict(network_config),
                "job": run_parameters,
                "steps": completed_steps,
                "network": network.state_dict(),
                "optimiser": optimizer.state_dict(),
            },
        )
        log_message(f"Step {completed_steps} of {training_config.steps}: loss {loss:.4f}")
    return network.eval()
