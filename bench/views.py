"""Enlarges the photo set with rotated and zoomed crops."""

from pathlib import Path

import cv2
import numpy as np
from data import CACHE_DIRECTORY, list_benchmark_photos


def generate_views(count: int, mirrored: bool) -> Path:
    """Returns a directory of `count` views. Mirrored views overlap no photo: use as distractors."""
    directory = CACHE_DIRECTORY / f"views-{count}-{'mirrored' if mirrored else 'unmirrored'}"
    rng = np.random.default_rng(0)
    if not (directory / f"{count - 1:05}.jpg").exists():
        directory.mkdir(exist_ok=True)
        images = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in list_benchmark_photos()]
        for i in range(count):
            image = cv2.flip(images[i % len(images)], 1) if mirrored else images[i % len(images)]
            center = rng.uniform(0.4, 0.6, 2) * image.shape[::-1]
            angle, zoom = rng.uniform(0, 360), rng.uniform(1.2, 1.8)
            warp = cv2.getRotationMatrix2D(center.tolist(), angle, zoom)
            warp[:, :2] += rng.uniform(-0.15, 0.15, (2, 2))
            warp[:, 2] = (480, 360) - warp[:, :2] @ center
            view = cv2.warpAffine(image, warp, (960, 720), borderMode=cv2.BORDER_REPLICATE)
            cv2.imwrite(str(directory / f"{i:05}.jpg"), view, [cv2.IMWRITE_JPEG_QUALITY, 85])
    return directory
