"""Compares two one-core Ray nodes with two threads of one process."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import ray
import vidx
from data import list_benchmark_photos, load_dataset
from harness import format_markdown_table, measure_seconds, reset_scratch_path
from ray.cluster_utils import Cluster
from vidx.ray import Builder

PHOTO_COPIES, VECTOR_FILES = 25, 10


def copy_photos(directory: Path) -> list[Path]:
    for copy in range(PHOTO_COPIES):
        for file_index, path in enumerate(list_benchmark_photos()):
            shutil.copy(path, directory / f"{copy:02}-{file_index:04}.jpg")
    return [directory]


def save_vectors(directory: Path) -> list[Path]:
    """SIFT with noise, so that no row is a duplicate."""
    base, rng = load_dataset("sift").base, np.random.default_rng(0)
    for file_index in range(VECTOR_FILES):
        noisy = base + rng.integers(-20, 21, base.shape, np.int8)
        np.save(directory / f"{file_index}.npy", np.clip(noisy, 0, 255).astype(np.uint8))
    return sorted(directory.iterdir())


def format_row(
    job: str, local_seconds: float, cluster_seconds: float, is_identical: bool
) -> list[str]:
    return [
        job,
        f"{local_seconds:.1f}",
        f"{cluster_seconds:.1f}",
        f"**{local_seconds / cluster_seconds:.0%}**",
        "yes" if is_identical else "NO",
    ]


def measure_build(backend: str, inputs: list[Path], builder: Builder | None) -> tuple[float, Any]:
    with vidx.create(path := reset_scratch_path(), backend, threads=2) as index:
        elapsed = measure_seconds(lambda: index.add(inputs, builder=builder))
        return elapsed, (len(index), sorted(file.name for file in path.glob("assets/*/*")))


def benchmark_add(backend: str, item_kind: str, prepare: Callable[[Path], list[Path]]) -> list[str]:
    (directory := reset_scratch_path("inputs")).mkdir()
    inputs = prepare(directory)
    local_seconds, expected = measure_build(backend, inputs, None)
    cluster_seconds, actual = measure_build(backend, inputs, Builder())
    return format_row(
        f"Add {actual[0]:,} {item_kind} to `{backend}`",
        local_seconds,
        cluster_seconds,
        actual == expected,
    )


def run_benchmark() -> str:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    node = {"num_cpus": 1, "object_store_memory": 200 << 20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        ray.init(cluster.address)
        rows = [
            benchmark_add("orb-lsh", "photos", copy_photos),
            benchmark_add("ivfpq", "vectors", save_vectors),
        ]
    finally:
        ray.shutdown()
        cluster.shutdown()
        reset_scratch_path("inputs")
        reset_scratch_path()
    return format_markdown_table(
        ["Job", "Two threads, s", "Two nodes, s", "Speed", "Same files"], rows
    )
