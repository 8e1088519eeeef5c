"""A data set of any size, which was not used to tune the searches."""

import cv2
import numpy as np
from data import (
    QUERY_COUNT,
    Dataset,
    Vectors,
    load_or_generate,
    normalize_rows,
    sample_rows,
    split_photos,
)
from numpy.lib.stride_tricks import sliding_window_view

PATCH_SIZE = 8


def extract_patches(for_queries: bool, count: int) -> Vectors:
    """Returns color patches of the photos at quarter size, with zero mean and unit norm."""
    paths, rng = split_photos()[for_queries], np.random.default_rng(0)
    parts = []
    for path in paths:
        image = cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_4)
        windows = sliding_window_view(image, (PATCH_SIZE, PATCH_SIZE, 3)).reshape(
            -1, PATCH_SIZE, PATCH_SIZE, 3
        )
        patches = windows[rng.choice(len(windows), count // len(paths) + 1, replace=False)]
        patches = patches + rng.random(patches.shape, np.float32)  # avoids constant patches
        parts.append((patches - patches.mean((1, 2), keepdims=True)).reshape(len(patches), -1))
    return normalize_rows(sample_rows(np.vstack(parts), count))


def load_patches(row_count: int) -> Dataset:
    return load_or_generate(
        f"patches-{row_count}",
        "l2",
        lambda: (extract_patches(False, row_count), extract_patches(True, QUERY_COUNT)),
    )
