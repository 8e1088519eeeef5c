"""Sets of matching patches, and the layout of the UBC Phototour data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

PATCH_SIZE, UBC_PATCH_SIZE = 32, 64  # in pixels
SHEET_GRID_SIZE = 16  # patches per row and per column of a sheet
UBC_PAIRS_FILE = "m50_100000_100000_0.txt"

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Patches:
    pixels: NDArray[np.uint8]  # (N, PATCH_SIZE, PATCH_SIZE)
    points: Indices  # each patch's 3D point id; patches with equal ids match
    test_pairs: Indices | None = None  # (M, 2) patch indices, if the data set lists them

    @cached_property
    def _tracks(self) -> tuple[Indices, Indices, Indices]:
        """Patch indices sorted by point, and the offset and count of each point with 2 or more."""
        order = np.argsort(self.points, kind="stable")
        _, starts, counts = np.unique(self.points[order], return_index=True, return_counts=True)
        if (counts > 1).sum() < 2:
            raise ValueError("fewer than two points have matching patches")
        return order, starts[counts > 1], counts[counts > 1]

    def sample_matches(self, count: int, rng: np.random.Generator) -> Indices:
        """Returns two patch indices for each of N <= `count` distinct points, with shape (2, N)."""
        order, starts, counts = self._tracks
        selected_points = rng.choice(len(starts), min(count, len(starts)), replace=False)
        first = rng.integers(counts[selected_points])
        second = (first + rng.integers(1, counts[selected_points])) % counts[selected_points]
        return order[starts[selected_points] + np.stack([first, second])]


def _read_columns(path: Path, columns: list[int]) -> Indices:
    try:
        return np.loadtxt(path, np.int64, usecols=columns, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_sheet(path: Path) -> NDArray[np.uint8]:
    sheet = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    if sheet is None or sheet.shape[0] % UBC_PATCH_SIZE or sheet.shape[1] % UBC_PATCH_SIZE:
        raise ValueError(f"{path} is not a sheet of {UBC_PATCH_SIZE} x {UBC_PATCH_SIZE} patches")
    downscaled = np.asarray(
        cv2.resize(sheet, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8
    )
    return (
        downscaled.reshape(-1, PATCH_SIZE, downscaled.shape[1] // PATCH_SIZE, PATCH_SIZE)
        .swapaxes(1, 2)
        .reshape(-1, PATCH_SIZE, PATCH_SIZE)
    )


def is_ubc_dataset(directory: Path) -> bool:
    return (directory / "info.txt").exists() and any(directory.glob("patches*.[bB][mM][pP]"))


def read_ubc(directory: Path) -> Patches:
    """Reads sheets of patches in row-major order, and their point ids from info.txt."""
    points = _read_columns(directory / "info.txt", [0])[:, 0]
    pixels = np.concatenate(
        [_read_sheet(path) for path in sorted(directory.glob("patches*.[bB][mM][pP]"))]
    )
    if not len(points) <= len(pixels) <= len(points) + SHEET_GRID_SIZE**2:
        raise ValueError(
            f"{directory}: info.txt lists {len(points)} patches, "
            f"but the sheets contain {len(pixels)}"
        )
    if not (directory / UBC_PAIRS_FILE).exists():
        return Patches(pixels[: len(points)], points)
    pair_rows = _read_columns(
        directory / UBC_PAIRS_FILE, [0, 3, 1, 4]
    )  # two patches, then their points
    pairs = pair_rows[:, :2]
    if pairs.min() < 0 or pairs.max() >= len(points) or (points[pairs] != pair_rows[:, 2:]).any():
        raise ValueError(f"{directory}: {UBC_PAIRS_FILE} is inconsistent with info.txt")
    return Patches(pixels[: len(points)], points, pairs)


def write_ubc(patches: Patches, directory: Path) -> None:
    """Upscales by pixel replication, so that `read_ubc` returns the same pixels."""
    directory.mkdir(parents=True)
    for sheet_index, start in enumerate(range(0, len(patches.points), SHEET_GRID_SIZE**2)):
        sheet_patches = patches.pixels[start : start + SHEET_GRID_SIZE**2]
        sheet = np.zeros((SHEET_GRID_SIZE, SHEET_GRID_SIZE, PATCH_SIZE, PATCH_SIZE), np.uint8)
        sheet.reshape(-1, PATCH_SIZE, PATCH_SIZE)[: len(sheet_patches)] = sheet_patches
        image = (
            sheet.swapaxes(1, 2).reshape(SHEET_GRID_SIZE * PATCH_SIZE, -1).repeat(2, 0).repeat(2, 1)
        )
        (directory / f"patches{sheet_index:05}.bmp").write_bytes(
            cv2.imencode(".bmp", image)[1].tobytes()
        )
    np.savetxt(directory / "info.txt", patches.points, "%d 0")
