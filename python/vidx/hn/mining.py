"""Mines matching patches from overlapping photos.

SIFT matches alone would contain only easy positives. They are therefore used to estimate the
geometry, which then pairs keypoints regardless of their appearance, as in the UBC data.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

import vidx

from .patches import PATCH_SIZE, Indices, Patches

PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp", ".pgm", ".ppm"}
MAX_IMAGE_SIZE, MAX_KEYPOINTS = 1600, 3000
VOTING_DESCRIPTOR_COUNT, CANDIDATES_PER_PHOTO = 300, 5
PATCH_DIAMETERS = 12  # a patch's side, in keypoint sizes; kornia's choice for SIFT keypoints
LOWE_RATIO, MIN_INLIERS = 0.8, 30
AFFINE_NEIGHBOR_COUNT = 8  # the inliers that each local affine map is fitted to
MAX_ERROR_PIXELS, MAX_ERROR_OCTAVES, MAX_ERROR_RADIANS = 2, 0.25, np.pi / 8

Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Photo:
    frames: Floats  # x, y, size and angle in radians, strongest first
    descriptors: NDArray[np.uint8]
    patches: NDArray[np.uint8]


def list_photos(directory: Path) -> list[Path]:
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in PHOTO_SUFFIXES and not path.name.startswith(".")
    )


def _extract_patches(gray_image: Any, frames: Floats) -> NDArray[np.uint8]:
    levels = [gray_image]
    while min(levels[-1].shape) > PATCH_SIZE:
        levels.append(cv2.pyrDown(levels[-1]))
    patches = np.empty((len(frames), PATCH_SIZE, PATCH_SIZE), np.uint8)
    for patch, (x, y, size, angle) in zip(patches, frames.tolist(), strict=True):
        step = PATCH_DIAMETERS * size / PATCH_SIZE
        level = min(max(int(np.log2(step) + 0.25), 0), len(levels) - 1)
        cos, sin, center = step * np.cos(angle), step * np.sin(angle), (PATCH_SIZE - 1) / 2
        to_photo = np.array(
            [[cos, -sin, x - center * (cos - sin)], [sin, cos, y - center * (cos + sin)]]
        )
        cv2.warpAffine(
            levels[level],
            to_photo / 2**level,
            (PATCH_SIZE, PATCH_SIZE),
            patch,
            cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            cv2.BORDER_REFLECT,
        )
    return patches


def read_photo(path: Path, max_keypoints: int = MAX_KEYPOINTS) -> Photo:
    gray_image = (
        cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
        if path.stat().st_size
        else None
    )
    if gray_image is None:
        raise ValueError(f"{path} cannot be decoded as an image")
    if (scale := MAX_IMAGE_SIZE / max(gray_image.shape)) < 1:
        gray_image = cv2.resize(gray_image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    keypoints, descriptors = cv2.SIFT.create(
        max_keypoints, contrastThreshold=0.01
    ).detectAndCompute(gray_image, None)
    order = sorted(
        range(len(keypoints)),
        key=lambda i: (-keypoints[i].response, keypoints[i].pt, keypoints[i].angle),
    )
    frames = np.array(
        [(*keypoints[i].pt, keypoints[i].size, np.radians(keypoints[i].angle)) for i in order]
    ).reshape(-1, 4)
    rows = np.asarray(descriptors if order else np.empty((0, 128)), np.uint8)[order]
    return Photo(frames, rows, _extract_patches(gray_image, frames))


def _find_candidate_pairs(photos: list[Photo]) -> list[tuple[int, int]]:
    """Each photo's strongest descriptors vote for the photos of their nearest neighbors."""
    voting_descriptors = [photo.descriptors[:VOTING_DESCRIPTOR_COUNT] for photo in photos]
    photo_indices = np.repeat(np.arange(len(photos)), [len(rows) for rows in voting_descriptors])
    pairs = set()
    with tempfile.TemporaryDirectory() as directory, vidx.create(f"{directory}/index") as index:
        index.add(np.concatenate(voting_descriptors))
        for a, queries in enumerate(voting_descriptors):
            votes = np.bincount(
                photo_indices[index.search(queries, 4)[1]].ravel(), minlength=len(photos)
            )
            candidates = [
                b for b in np.argsort(-votes, kind="stable").tolist() if b != a and votes[b]
            ]
            pairs |= {(min(a, b), max(a, b)) for b in candidates[:CANDIDATES_PER_PHOTO]}
    return sorted(pairs)


def _find_nearest(queries: NDArray[Any], rows: NDArray[Any], k: int) -> tuple[Floats, Indices]:
    distances = torch.cdist(torch.from_numpy(queries).float(), torch.from_numpy(rows).float())
    values, indices = distances.topk(k, largest=False)
    return values.numpy(), indices.numpy()


def _find_inliers(a: Photo, b: Photo) -> tuple[Floats, Floats]:
    """Returns the coordinates in `a` and `b` of the SIFT matches that fit one epipolar geometry."""
    distances, nearest = _find_nearest(a.descriptors, b.descriptors, 2)
    passes_ratio_test = distances[:, 0] < LOWE_RATIO * distances[:, 1]
    coordinates = np.unique(
        np.hstack([a.frames[passes_ratio_test, :2], b.frames[nearest[passes_ratio_test, 0], :2]]),
        axis=0,
    )
    inlier_mask = None
    if len(coordinates) >= MIN_INLIERS:
        inlier_mask = cv2.findFundamentalMat(
            coordinates[:, :2], coordinates[:, 2:], cv2.USAC_DEFAULT, 1.5, 0.999
        )[1]
    coordinates = coordinates[:0] if inlier_mask is None else coordinates[inlier_mask.ravel() != 0]
    return coordinates[:, :2], coordinates[:, 2:]


def _fit_local_affine_maps(
    coordinates: Floats, sources: Floats, targets: Floats
) -> tuple[Floats, Floats, Any]:
    """Fits an affine map from `sources` to `targets` around each of `coordinates`.

    Returns the mapped coordinates, the maps' linear parts, and whether each map's residuals are
    below MAX_ERROR_PIXELS.
    """
    neighbor_indices = _find_nearest(coordinates, sources, AFFINE_NEIGHBOR_COUNT)[1]
    offsets = np.concatenate(
        [sources[neighbor_indices] - coordinates[:, None], np.ones((*neighbor_indices.shape, 1))], 2
    )
    affine_maps = np.linalg.pinv(offsets) @ targets[neighbor_indices]
    errors = np.linalg.norm(offsets @ affine_maps - targets[neighbor_indices], axis=2).max(1)
    return affine_maps[:, 2], affine_maps[:, :2], errors < MAX_ERROR_PIXELS


def _match_keypoints(a: Photo, b: Photo) -> Indices:
    """Returns the index pairs of the keypoints that agree in location, size and angle."""
    no_matches = np.empty((0, 2), np.int64)
    if min(len(a.frames), len(b.frames)) < MIN_INLIERS:
        return no_matches
    sources, targets = _find_inliers(a, b)
    if len(sources) < MIN_INLIERS:
        return no_matches
    coordinates, affine_maps, is_map_valid = _fit_local_affine_maps(
        a.frames[:, :2], sources, targets
    )
    sizes = a.frames[:, 2] * np.sqrt(np.abs(np.linalg.det(affine_maps)))
    directions = (
        np.stack([np.cos(a.frames[:, 3]), np.sin(a.frames[:, 3])], 1)[:, None] @ affine_maps
    )[:, 0]
    distances, neighbor_indices = _find_nearest(coordinates, b.frames[:, :2], 3)
    angle_errors = (
        b.frames[neighbor_indices, 3] - np.arctan2(directions[:, 1], directions[:, 0])[:, None]
    )
    is_consistent = (
        is_map_valid[:, None]
        & (distances < MAX_ERROR_PIXELS)
        & (
            np.abs(np.log2(sizes[:, None] / b.frames[neighbor_indices, 2] + 1e-9))
            < MAX_ERROR_OCTAVES
        )
        & (np.cos(angle_errors) > np.cos(MAX_ERROR_RADIANS))
    )
    rows = np.flatnonzero(is_consistent.any(1))
    return np.stack([rows, neighbor_indices[rows, is_consistent[rows].argmax(1)]], 1)


def _find_connected_components(edges: Indices, node_count: int) -> Indices:
    """Returns, for each node, the lowest node index in its connected component."""
    labels = np.arange(node_count)
    while (labels[edges[:, 0]] != labels[edges[:, 1]]).any():
        np.minimum.at(labels, edges, labels[edges].min(1, keepdims=True))
        labels = labels[labels]
    return labels


def mine_patches(paths: Iterable[Path], log_message: Callable[[str], None]) -> Patches:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        photos = list(pool.map(read_photo, paths))
    pairs = _find_candidate_pairs(photos) if photos else []
    log_message(f"Matching {len(pairs)} pairs of {len(photos)} photos.")
    offsets = np.cumsum([0, *(len(photo.frames) for photo in photos)])
    edges = [_match_keypoints(photos[a], photos[b]) + offsets[[a, b]] for a, b in pairs]
    if not any(map(len, edges)):
        raise ValueError(f"found no matching patches in {len(photos)} photos; they must overlap")
    points = _find_connected_components(np.concatenate(edges), offsets[-1])
    # A point that occurs twice in one photo contains a false match.
    photo_indices = np.repeat(np.arange(len(photos)), np.diff(offsets))
    photo_counts = np.bincount(np.unique(points * len(photos) + photo_indices) // len(photos))
    patch_counts = np.bincount(points)
    selected_indices = np.flatnonzero(((patch_counts > 1) & (patch_counts == photo_counts))[points])
    selected_indices = selected_indices[np.argsort(points[selected_indices], kind="stable")]
    pixels = np.stack(
        [photos[photo_indices[i]].patches[i - offsets[photo_indices[i]]] for i in selected_indices]
    )
    points = np.unique(points[selected_indices], return_inverse=True)[1]
    log_message(f"Found {len(points)} patches of {points[-1] + 1} points.")
    return Patches(pixels, points)
