"""How a vector backend scales with the number of rows."""

import os

import numpy as np
from data import load_dataset
from harness import (
    VIDX_EXECUTABLE,
    format_markdown_table,
    format_microseconds,
    get_directory_size,
    measure_peak_heap,
    measure_seconds,
    open_search,
    reset_scratch_path,
    search_one_by_one,
)


def measure_scaling(backend: str, row_count: int) -> list[str]:
    """Rows after the first million repeat SIFT with noise, so none is a duplicate."""
    dataset, rng = load_dataset("sift"), np.random.default_rng(0)
    directory = reset_scratch_path("scaling")
    directory.mkdir()
    stored = np.lib.format.open_memmap(directory / "base.npy", "w+", np.uint8, (row_count, 128))
    for first in range(0, row_count, len(dataset.base)):
        chunk = dataset.base[:: max(1, len(dataset.base) // row_count)]
        noise = rng.integers(-20, 21, chunk.shape, np.int8) if first else 0
        stored[first : first + len(chunk)] = np.clip(chunk + noise, 0, 255)
    stored.flush()
    index, peak_heaps = directory / "index", []
    start_cpu_seconds = os.times().children_user
    build_seconds = measure_seconds(
        lambda: peak_heaps.append(
            measure_peak_heap(VIDX_EXECUTABLE, "add", index, directory / "base.npy", "-b", backend)
        )
    )
    cpu_seconds = os.times().children_user - start_cpu_seconds
    peak_heaps.append(measure_peak_heap(VIDX_EXECUTABLE, "query", index, dataset.queries_path))
    search = open_search(index, 1)
    search(dataset.queries, 10)
    single_seconds = measure_seconds(search_one_by_one, search, dataset.queries[:200], 10) / 200
    batch_seconds = measure_seconds(search, dataset.queries, 10) / len(dataset.queries)
    size = get_directory_size(index)
    reset_scratch_path("scaling")
    return [
        f"{row_count:,}",
        f"{build_seconds:.2f}",
        f"{cpu_seconds:.2f}",
        *(f"{megabytes:,.0f}" for megabytes in (*peak_heaps, size / 1e6)),
        format_microseconds(single_seconds),
        format_microseconds(batch_seconds),
    ]


def run_benchmark(backend: str) -> str:
    header = [
        "Rows",
        "Add, s",
        "Its user CPU, s",
        "Heap in add, MB",
        "Heap in query, MB",
        "On disk, MB",
        "Single",
        "Batch",
    ]
    return format_markdown_table(
        header, (measure_scaling(backend, 10**power) for power in range(4, 8))
    )
