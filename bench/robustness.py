"""orb-lsh/2 on photos that are rotated, downscaled or mixed with distractors."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import vidx
from data import list_benchmark_photos
from harness import (
    ROUND_COUNT,
    VIDX_EXECUTABLE,
    format_markdown_table,
    get_directory_size,
    measure_peak_heap,
    measure_seconds,
    reset_scratch_path,
)
from overlap import find_neighbors, format_recall, get_photo_root
from views import generate_views

TOTAL_WITH_DISTRACTORS = 20_000


def transform_photos(transform: Callable[[cv2.typing.MatLike, int], cv2.typing.MatLike]) -> Path:
    directory, rng = reset_scratch_path("transformed"), np.random.default_rng(0)
    for path in list_benchmark_photos():
        output_path = directory / path.resolve().relative_to(get_photo_root())
        output_path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(output_path), transform(cv2.imread(str(path)), int(rng.integers(4))))
    return directory


def add_distractors() -> Path:
    directory = reset_scratch_path("distractors")
    directory.mkdir()
    for scene in get_photo_root().iterdir():
        (directory / scene.name).symlink_to(scene)
    (directory / "~distractors").symlink_to(
        generate_views(TOTAL_WITH_DISTRACTORS - len(list_benchmark_photos()), mirrored=True)
    )
    return directory


def downscale_if_odd(image: cv2.typing.MatLike, choice: int) -> cv2.typing.MatLike:
    return (
        cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        if choice % 2
        else image
    )


def measure_retrieval(directory: Path) -> list[str]:
    path = reset_scratch_path()
    peak_heap = max(
        measure_peak_heap(VIDX_EXECUTABLE, "add", path, directory),
        measure_peak_heap(VIDX_EXECUTABLE, "pairs", path, "-o", reset_scratch_path("pairs.txt")),
    )
    index = vidx.open(path, threads=1)
    photo_count = len(list_benchmark_photos())
    recall_cells = format_recall(find_neighbors(index, photo_count), get_photo_root())
    ids = range(0, photo_count, 4)
    query_seconds = min(
        measure_seconds(lambda: [index.search(ids=[i]) for i in ids]) for _ in range(ROUND_COUNT)
    ) / len(ids)
    bytes_per_photo = get_directory_size(path) / len(index)
    return [
        *recall_cells,
        f"{query_seconds * 1e3:.1f}",
        f"{bytes_per_photo / 1e3:.0f}",
        f"{peak_heap:,.0f}",
    ]


def run_benchmark() -> str:
    variants: dict[str, Callable[[], Path]] = {
        "Unmodified": get_photo_root,
        "Rotated by multiples of 90 degrees": lambda: transform_photos(np.rot90),
        "Half of them at half size": lambda: transform_photos(downscale_if_odd),
        f"Among {TOTAL_WITH_DISTRACTORS:,}": add_distractors,
    }
    header = [
        "Photos",
        "Recall at 10",
        "Worst scene",
        "One query, ms",
        "KB per photo",
        "Peak heap, MB",
    ]
    return format_markdown_table(
        header,
        (
            [name, *measure_retrieval(create_directory())]
            for name, create_directory in variants.items()
        ),
    )
