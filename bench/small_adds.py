"""The cost of small adds, and their effect on later queries."""

import os
import shutil
from collections.abc import Mapping

import numpy as np
import vidx
from data import Dataset, Vectors, load_dataset
from harness import (
    create_durable_database,
    format_markdown_table,
    format_microseconds,
    measure_seconds,
    reset_scratch_path,
    search_one_by_one,
)

K = 10
ROUND_COUNT = 7
BUFFERED_ROW_COUNT = 500
SINGLE_ADD_COUNT = 10_000
TIMED_QUERY_COUNT = 300
FINAL_ADD_COUNT, ADDS_BETWEEN_TIMINGS = 1000, 100
BACKENDS = ("buffer-merge", "ivfpq/2", "ivfpq/1", "hn-exact/2", "flat")


def sample_shuffled_rows(dataset: Dataset, count: int) -> Vectors:
    return dataset.base[np.random.default_rng(0).choice(len(dataset.base), count, replace=False)]


def create_index(name: str, backend: str, dataset: Dataset, vectors: Vectors) -> vidx.Index:
    index = vidx.create(reset_scratch_path(name), backend, {"index.metric": dataset.metric})
    index.add(vectors)
    return index


def measure_query_seconds(
    indexes: Mapping[str, vidx.Index], queries: Vectors
) -> dict[str, Vectors]:
    """Returns each index's best seconds per query, (single, batch), on one thread."""
    readers = {
        name: vidx.open(str(index.info()["path"]), True, threads=1)
        for name, index in indexes.items()
    }
    times: dict[str, list[list[float]]] = {name: [] for name in indexes}
    for _ in range(ROUND_COUNT):
        for name, index in readers.items():
            batch = measure_seconds(index.search, queries, K)
            times[name].append(
                [measure_seconds(search_one_by_one, index.search, queries, K), batch]
            )
    return {name: np.min(elapsed, 0) / len(queries) for name, elapsed in times.items()}


def format_times(times: Vectors) -> str:
    return " / ".join(format_microseconds(seconds) for seconds in times)


def benchmark_buffered_queries() -> str:
    lines = []
    for dataset in map(load_dataset, ("resnet", "sift", "minilm")):
        rows = sample_shuffled_rows(dataset, min(120_000, len(dataset.base)))
        buffered_rows = dataset.queries[-BUFFERED_ROW_COUNT:]
        indexes = {
            "buffered": create_index("buffered", "buffer-merge", dataset, rows),
            "main": create_index("main", "ivfpq", dataset, rows),
            "flat": create_index("flat", "flat", dataset, buffered_rows),
            "exact": create_index("exact", "hn-exact", dataset, buffered_rows),
        }
        indexes["buffered"].add(buffered_rows)
        times = measure_query_seconds(indexes, dataset.queries[:-BUFFERED_ROW_COUNT])
        cells = [times["main"], times["buffered"], times["buffered"] - times["main"]]
        lines.append([dataset.name, *map(format_times, [*cells, times["exact"], times["flat"]])])
    header = ["Set", "ivfpq alone", "With 500 buffered", "Difference", "hn-exact on 500"]
    return format_markdown_table([*header, "flat on 500"], lines)


def measure_single_adds(dataset: Dataset, backend: str) -> list[str]:
    rows = sample_shuffled_rows(dataset, SINGLE_ADD_COUNT)
    warmup_row_count = SINGLE_ADD_COUNT - FINAL_ADD_COUNT
    uncompacted = create_index("uncompacted", backend, dataset, rows[:1])
    add_seconds = sum(measure_seconds(uncompacted.add, row) for row in rows[1:warmup_row_count])
    ratios = []
    for first in range(warmup_row_count, SINGLE_ADD_COUNT, ADDS_BETWEEN_TIMINGS):
        add_seconds += sum(
            measure_seconds(uncompacted.add, row) for row in rows[first:][:ADDS_BETWEEN_TIMINGS]
        )
        copy = reset_scratch_path("compacted")
        shutil.copytree(str(uncompacted.info()["path"]), copy)
        with vidx.open(copy) as compacted:
            compacted.compact()
            queries = dataset.queries[: TIMED_QUERY_COUNT // (10 if backend == "flat" else 1)]
            times = measure_query_seconds(
                {"uncompacted": uncompacted, "compacted": compacted}, queries
            )
        ratios.append(times["uncompacted"] / times["compacted"])
    ratio_cells = (
        " / ".join(f"{ratio:.2f}" for ratio in values) for values in (ratios[-1], np.max(ratios, 0))
    )
    return [
        format_microseconds(add_seconds / SINGLE_ADD_COUNT),
        format_times(times["uncompacted"]),
        format_times(times["compacted"]),
        *ratio_cells,
    ]


def benchmark_single_adds() -> str:
    lines = [
        [dataset.name, backend, *measure_single_adds(dataset, backend)]
        for dataset in map(load_dataset, ("resnet", "sift"))
        for backend in BACKENDS
    ]
    header = ["Set", "Backend", "An add", "Query", "Compacted", "Ratio", "Worst of the last 1,000"]
    return format_markdown_table(header, lines)


def measure_durable_adds(dataset: Dataset, initial_row_count: int) -> list[str]:
    """The measurements are interleaved, since disk latency varies over time."""
    batch_size = 250
    rows = sample_shuffled_rows(dataset, initial_row_count + SINGLE_ADD_COUNT)
    index = create_index("index", "buffer-merge", dataset, rows[:initial_row_count])
    database = create_durable_database("plain")
    database.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, vector BLOB)")
    vidx_times, sqlite_times, overwrite_times = [], [], []
    with reset_scratch_path("raw").open("wb", buffering=0) as raw:
        raw.write(bytes(rows[initial_row_count:].nbytes))
        raw.seek(0)
        os.sync()

        def overwrite(row: Vectors) -> None:
            raw.write(row.data)
            os.fdatasync(raw.fileno())

        for batch in np.split(rows[initial_row_count:], SINGLE_ADD_COUNT // batch_size):
            vidx_times += [measure_seconds(index.add, row) for row in batch]
            statement = "INSERT INTO items VALUES (NULL, ?)"
            sqlite_times += [
                measure_seconds(database.execute, statement, (row.data,)) for row in batch
            ]
            overwrite_times += [measure_seconds(overwrite, row) for row in batch]
    statistics = [
        np.array([np.median(samples), np.mean(samples)])
        for samples in (vidx_times, sqlite_times, overwrite_times)
    ]
    return [
        *map(format_times, statistics),
        " / ".join(f"{ratio:.2f}" for ratio in statistics[0] / statistics[1]),
    ]


def benchmark_durable_adds() -> str:
    lines = [
        [dataset.name, f"{start:,}", *measure_durable_adds(dataset, start)]
        for dataset in map(load_dataset, ("resnet", "sift"))
        for start in (100_000, 0)
    ]
    header = ["Set", "Initial rows", "vidx", "SQLite", "Raw overwrite", "vidx over SQLite"]
    return format_markdown_table(header, lines)
