"""Compares hn-exact/1 with Faiss IndexFlatIP, on RootSIFT after PCA rotation and HN."""

import subprocess
from pathlib import Path

import baselines
import numpy as np
from data import Dataset, Vectors, load_dataset
from harness import (
    VIDX_EXECUTABLE,
    Oracle,
    benchmark_interleaved,
    build_index,
    format_markdown_table,
    format_microseconds,
    open_search,
    reset_scratch_path,
)


def apply_hierarchical_norm(vectors: Vectors, major_dims: int, alpha: float) -> Vectors:
    parts = [(vectors[:, :major_dims], 1 - alpha), (vectors[:, major_dims:], alpha)]
    return np.hstack(
        [
            part * squared_norm**0.5 / np.linalg.norm(part, axis=1, keepdims=True)
            for part, squared_norm in parts
        ],
        dtype=np.float32,
    )


def measure_evaluated_fraction(index: Path, queries: Vectors) -> str:
    np.save(path := reset_scratch_path("queries.npy"), queries)
    command = [
        str(argument) for argument in (VIDX_EXECUTABLE, "query", index, path, "-k", 1, "--stats")
    ]
    counts = subprocess.run(command, check=True, capture_output=True, text=True).stderr.split()
    return f"{100 * int(counts[3]) / int(counts[5]):.2g}%"


def compare_with_flat(
    dataset: Dataset,
    setting: tuple[int, int] | None,
    checked_query_count: int,
    single_query_count: int,
) -> tuple[float, float, str]:
    """Returns vidx's and Faiss's seconds per query at k = 1, and the fraction of rows evaluated.

    `setting` is (K, 1 / alpha) for hn-exact/1, or None for the default backend.
    """
    if setting:
        settings = {"hn-exact.major_dims": setting[0], "hn-exact.alpha": f"1/{setting[1]}"}
        path = build_index(dataset, "hn-exact/1", settings=settings)
    else:
        path = build_index(dataset)
    baselines.set_thread_count(1)
    searches = {"vidx": open_search(path, 1), "Flat": baselines.create_faiss_flat_search(dataset)}
    searches["vidx"](dataset.queries, 1)  # verifies the stored vectors' hashes on first use
    Oracle(dataset, checked_query_count).check_results("vidx", searches["vidx"], 1)
    vidx_seconds, faiss_seconds = benchmark_interleaved(
        searches, dataset.queries, 1, single_query_count
    ).values()
    return vidx_seconds, faiss_seconds, measure_evaluated_fraction(path, dataset.queries)


def run_benchmark() -> str:
    source = load_dataset("rootsift")
    base = source.base[::2]
    mean = base.mean(0, dtype=np.float64)
    rotation = np.linalg.eigh(np.cov(base, rowvar=False))[1][:, ::-1]
    rows = []
    baselines.set_thread_count(1)
    for major_dims, inverse_alpha in [(8, 32), (16, 8)]:
        vectors = (
            apply_hierarchical_norm((raw_vectors - mean) @ rotation, major_dims, 1 / inverse_alpha)
            for raw_vectors in (base, source.queries)
        )
        dataset = Dataset("hn", "ip", *vectors)
        vidx_seconds, faiss_seconds, evaluated_fraction = compare_with_flat(
            dataset, (major_dims, inverse_alpha), checked_query_count=100, single_query_count=300
        )
        times = [
            format_microseconds(vidx_seconds),
            format_microseconds(faiss_seconds),
            f"**{faiss_seconds / vidx_seconds:.0f}x**",
        ]
        rows.append([major_dims, f"1/{inverse_alpha}", *times, evaluated_fraction])
    return format_markdown_table(
        ["K", "alpha", "vidx", "Faiss", "Speed-up", "Evaluated in full"], rows
    )
