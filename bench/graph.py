"""Compares exact search with HNSW through `vidx compare`, and checks its recall with Oracle."""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import hnswlib
import numpy as np
import vidx
from data import Dataset, load_dataset
from harness import (
    BUILD_DIRECTORY,
    ROUND_COUNT,
    VIDX_EXECUTABLE,
    Oracle,
    build_index,
    format_markdown_table,
    measure_seconds,
    reset_scratch_path,
    run_command,
)

EF_VALUES = (16, 64, 256)


def build_example() -> None:
    prefix, directory = reset_scratch_path("prefix"), reset_scratch_path("hnsw")
    run_command("meson", "install", "-C", BUILD_DIRECTORY, "--destdir", prefix)
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig"))),
        "PKG_CONFIG_SYSROOT_DIR": str(prefix),
    }
    source = Path(__file__).parents[1] / "examples/hnsw"
    subprocess.run(
        ["meson", "setup", directory, source], env=environment, check=True, capture_output=True
    )
    run_command("meson", "compile", "-C", directory)
    os.environ["VIDX_PLUGIN_PATH"] = str(directory)


def measure_hnswlib_speeds(dataset: Dataset) -> list[float]:
    """Returns the queries per second of hnswlib's native build, with the example's settings."""
    index = hnswlib.Index(dataset.metric, dataset.base.shape[1])
    index.init_index(len(dataset.base), 16, 200)
    index.add_items(dataset.base)
    speeds = []
    for ef in EF_VALUES:
        index.set_ef(ef)
        elapsed = min(
            measure_seconds(index.knn_query, dataset.queries, 10, 1) for _ in range(ROUND_COUNT)
        )
        speeds.append(len(dataset.queries) / elapsed)
    return speeds


def run_comparison(dataset: Dataset) -> Iterator[list[str]]:
    np.save(base := reset_scratch_path("base.npy"), dataset.base)
    np.save(queries := reset_scratch_path("queries.npy"), dataset.queries)
    sweep = f"hnsw.ef={','.join(map(str, EF_VALUES))}"
    options = [
        "--data",
        base,
        "--queries",
        queries,
        "--sweep",
        sweep,
        "--threads",
        1,
        "--format",
        "json",
    ]
    rows = json.loads(run_command(VIDX_EXECUTABLE, "compare", "hn-exact", "hnsw", *options))[
        "results"
    ]
    index, oracle = vidx.open(build_index(dataset, "hnsw")), Oracle(dataset, len(dataset.queries))
    for row, ef in zip(rows[1:], EF_VALUES, strict=True):
        expected = oracle.compute_recall(index.search(dataset.queries, settings={"hnsw.ef": ef})[1])
        if abs(row["recall"] - expected) > 1e-9:
            raise SystemExit(f"vidx compare reports recall {row['recall']}, expected {expected}")
    for row, native_speed in zip(
        rows, ["", *(f"{speed:,.0f}" for speed in measure_hnswlib_speeds(dataset))], strict=True
    ):
        speed, build = f"{row['queries_per_second']:,.0f}", f"{row['build_seconds']:.2f}"
        yield [
            f"{len(dataset.base):,}",
            row["label"],
            f"{row['recall']:.4f}",
            speed,
            native_speed,
            build,
        ]


def run_benchmark() -> str:
    build_example()
    sift = load_dataset("sift")
    datasets = (
        replace(sift, base=sift.base[:: len(sift.base) // rows].copy()) for rows in (1000, 100_000)
    )
    header = [
        "Rows",
        "Backend",
        "Recall",
        "Queries per second",
        "hnswlib's own package",
        "Build, s",
    ]
    return format_markdown_table(
        header, (row for dataset in datasets for row in run_comparison(dataset))
    )
