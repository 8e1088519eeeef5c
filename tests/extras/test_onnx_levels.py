"""High-bit-depth and transparent images have the embeddings of their 8-bit equivalents."""

import numpy as np
from PIL import Image
from support import SOURCE_DIRECTORY, draw_scene, run_vidx


def test_high_bit_depth_and_transparent_images(small_clip):
    gray = np.asarray(draw_scene(0).convert("L"))
    alpha = np.where(gray < 100, 255, 0).astype(np.uint8)
    pairs = [
        (gray.astype(np.uint16) * 4, gray),
        (np.dstack([np.zeros_like(gray), alpha]), ~alpha),
        (np.dstack([np.full_like(gray, 255), alpha]), alpha),
    ]
    for image_index, pixels in enumerate(pixels for pair in pairs for pixels in pair):
        Image.fromarray(pixels).save(f"{image_index}.png")
    files = " ".join(f"{image_index}.png" for image_index in range(6))
    run_vidx(
        f"add p {files} -c {SOURCE_DIRECTORY}/examples/photos-by-meaning.ini "
        f"-s extract.model={small_clip[2]}"
    )
    run_vidx("get p 0 1 2 3 4 5 -o embeddings.npy")
    embeddings = np.load("embeddings.npy")
    np.testing.assert_allclose(embeddings[::2], embeddings[1::2], atol=1e-6)
    assert np.abs(embeddings[2] - embeddings[4]).max() > 1e-3
