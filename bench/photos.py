"""Compares orb-lsh/1 and extract-orb with minimal implementations of the same work."""

from pathlib import Path

import cv2
import numpy as np
import vidx
from data import CACHE_DIRECTORY, list_benchmark_photos
from harness import (
    BUILD_DIRECTORY,
    ROUND_COUNT,
    format_markdown_table,
    format_microseconds,
    measure_command_seconds,
    measure_seconds,
    reset_scratch_path,
    run_command,
)
from views import generate_views

MAX_SET_COUNT, LARGE_PHOTO_COUNT = 4096, 96


def benchmark_full_index() -> str:
    path = reset_scratch_path()
    with vidx.create(path, "orb-lsh/1") as index:
        index.add(generate_views(MAX_SET_COUNT, mirrored=False))
        sets_directory = reset_scratch_path("sets")
        sets_directory.mkdir()
        for set_index, descriptors in enumerate(index.get(range(MAX_SET_COUNT))):
            np.save(sets_directory / f"{set_index:04}.npy", descriptors[:512])
    files = [file for file in path.rglob("assets/*/*") if file.read_bytes()[:7] == b"L3DVIDX"]
    query_seconds, binary_search_seconds, build_seconds, serialize_seconds = map(
        float, run_command(BUILD_DIRECTORY / "bench/time-orb-lsh", path, *files).split()
    )
    add_seconds = min(
        measure_command_seconds(
            "add", reset_scratch_path("again"), sets_directory, "-b", "orb-lsh/1", "--threads", 1
        )
        for _ in range(ROUND_COUNT)
    ) / len(files)
    rows = [
        [
            "A query",
            format_microseconds(query_seconds),
            f"**{query_seconds / binary_search_seconds:.1%}** of the next row",
        ],
        [
            "One binary search for each key in each segment",
            format_microseconds(binary_search_seconds),
            "",
        ],
        ["Adding a segment of 16 precomputed feature sets", format_microseconds(add_seconds), ""],
        [
            "of which keys and sorting",
            format_microseconds(build_seconds),
            f"**{build_seconds / add_seconds:.0%}**",
        ],
        [
            "of which laying out the postings",
            format_microseconds(serialize_seconds),
            f"{serialize_seconds / add_seconds:.0%}",
        ],
    ]
    return format_markdown_table(
        [f"{MAX_SET_COUNT:,} sets, {len(files)} segments", "Time", "Share"], rows
    )


def generate_large_photos() -> Path:
    """Returns a directory of 4,000 x 3,000 mosaics of 16 photos, as detailed as camera frames."""
    directory = CACHE_DIRECTORY / "large"
    if not (directory / f"{LARGE_PHOTO_COUNT - 1}.jpg").exists():
        directory.mkdir(exist_ok=True)
        paths = list_benchmark_photos()
        for i in range(LARGE_PHOTO_COUNT):
            tiles = [
                cv2.resize(cv2.imread(str(paths[(4 * i + j) % len(paths)])), (1000, 750))
                for j in range(16)
            ]
            cv2.imwrite(
                str(directory / f"{i:02}.jpg"),
                np.vstack([np.hstack(tiles[j : j + 4]) for j in range(0, 16, 4)]),
            )
    return directory


def benchmark_extraction() -> str:
    directory = generate_large_photos()
    rounds = [
        [
            measure_seconds(
                run_command, BUILD_DIRECTORY / "bench/bare-orb", *sorted(directory.iterdir())
            ),
            *(
                measure_command_seconds(
                    "add", reset_scratch_path(), directory, "--threads", thread_count
                )
                for thread_count in (1, 2)
            ),
        ]
        for _ in range(ROUND_COUNT)
    ]
    baseline_ms, one_thread_ms, two_thread_ms = (
        min(column) / LARGE_PHOTO_COUNT * 1e3 for column in zip(*rounds, strict=True)
    )
    rows = [
        ["libjpeg to gray at quarter size, then ORB", f"{baseline_ms:.1f}", ""],
        [
            "`vidx add`, one thread",
            f"{one_thread_ms:.1f}",
            f"**{one_thread_ms / baseline_ms:.2f}x** the baseline cost",
        ],
        [
            "`vidx add`, two threads",
            f"{two_thread_ms:.1f}",
            f"**{one_thread_ms / two_thread_ms:.2f}x** as fast as one",
        ],
    ]
    return format_markdown_table(
        [f"{LARGE_PHOTO_COUNT} JPEGs of 12 megapixels", "ms per photo", ""], rows
    )
