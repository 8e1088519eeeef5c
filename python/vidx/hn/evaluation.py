"""Computes FPR@95, and saves descriptors for `vidx add`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .network import NetworkConfig
from .patches import Indices, Patches

MAX_RANDOM_PAIRS = 2_000_000


def compute_fpr95(distances: NDArray[Any], is_match: NDArray[np.bool_]) -> float:
    """Returns the false positive rate at the lowest distance threshold with 95% recall."""
    if is_match.all() or not is_match.any():
        raise ValueError("FPR@95 needs both matching and non-matching pairs")
    threshold = np.quantile(distances[is_match], 0.95, method="inverted_cdf")
    return float(np.mean(distances[~is_match] <= threshold))


def select_test_pairs(patches: Patches) -> Indices:
    """Returns the data set's test pairs, or else one match per point plus random non-matches."""
    if patches.test_pairs is not None:
        return patches.test_pairs
    rng = np.random.default_rng(0)
    patch_count = len(patches.points)
    non_matches = rng.integers(patch_count, size=(min(MAX_RANDOM_PAIRS, patch_count**2), 2))
    non_matches = non_matches[
        patches.points[non_matches[:, 0]] != patches.points[non_matches[:, 1]]
    ]
    return np.concatenate([patches.sample_matches(patch_count, rng).T, non_matches])


def measure_fpr95(descriptors: NDArray[Any], patches: Patches) -> float:
    pairs = select_test_pairs(patches)
    distances = [
        np.linalg.norm(descriptors[chunk[:, 0]] - descriptors[chunk[:, 1]], axis=1)
        for chunk in np.array_split(pairs, len(pairs) // 4096 + 1)
    ]
    return compute_fpr95(
        np.concatenate(distances), patches.points[pairs[:, 0]] == patches.points[pairs[:, 1]]
    )


def save_for_index(
    descriptors: NDArray[np.float32], network_config: NetworkConfig, directory: Path
) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    np.save(directory / "descriptors.npy", descriptors)
    settings = "[index]\nmetric = ip\n"
    if network_config.major_dims:
        settings += "backend = hn-exact/1\n\n[hn-exact]\n"
        settings += f"major_dims = {network_config.major_dims}\nalpha = {network_config.alpha!r}\n"
        # Otherwise the backend would reject a part that is all zeros.
        if not all(
            part.any(1).all() for part in np.hsplit(descriptors, [network_config.major_dims])
        ):
            settings += "normalize = true\n"
    (directory / "index.ini").write_text(settings)
