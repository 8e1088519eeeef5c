"""Compares hn-exact/2 with other exact searches."""

from collections.abc import Iterator
from dataclasses import replace

import baselines
from data import DATASET_GENERATORS, Dataset, load_dataset
from harness import (
    BUILD_DIRECTORY,
    ROUND_COUNT,
    VIDX_EXECUTABLE,
    Oracle,
    Search,
    benchmark_interleaved,
    build_index,
    format_markdown_table,
    format_microseconds,
    format_speedup,
    get_directory_size,
    measure_seconds,
    open_search,
    reset_scratch_path,
    run_command,
    search_one_by_one,
)

K_VALUES = (1, 10, 100)
CELL_HEADER = ["Data", "Threads", "Queries", *(f"k = {k}" for k in K_VALUES)]


def drop_slow_baselines(searches: dict[str, Search], dataset: Dataset) -> dict[str, Search]:
    """Omits the baselines that take 2.5 times as long as the best one on a batch of 200 queries."""
    elapsed = {
        name: measure_seconds(search, dataset.queries[:200], 1) for name, search in searches.items()
    }
    best = min(time for name, time in elapsed.items() if name != "vidx")
    return {
        name: searches[name] for name in searches if name == "vidx" or elapsed[name] < 2.5 * best
    }


def measure_search(
    dataset: Dataset, baseline_searches: dict[str, Search], single_query_count: int
) -> Iterator[list[object]]:
    path = build_index(dataset)
    oracle = Oracle(dataset)
    for threads in (1, 2):
        baselines.set_thread_count(threads)
        searches = {"vidx": open_search(path, threads), **baseline_searches}
        # The first search verifies the stored vectors' hashes.
        searches["vidx"](dataset.queries, max(K_VALUES))
        for name, search in searches.items():
            for k in K_VALUES if name == "vidx" else K_VALUES[threads : threads + 1]:
                oracle.check_results(name, search, k)
        for count in (single_query_count, 0):
            row: list[object] = [dataset.name, threads, "single" if count else "batch"]
            active_searches = searches if count else drop_slow_baselines(searches, dataset)
            for k in K_VALUES:
                times = benchmark_interleaved(active_searches, dataset.queries, k, count)
                vidx_seconds = times.pop("vidx")
                best = min(times, key=lambda name: times[name])
                row.append(f"{format_speedup(vidx_seconds, times[best])} {best}")
            print(*row, sep="  ", flush=True)
            yield row


def benchmark_search() -> str:
    rows: list[list[object]] = []
    for name in DATASET_GENERATORS:
        dataset = load_dataset(name)
        baselines.set_thread_count(2)
        baseline_searches = {
            "Flat": baselines.create_faiss_flat_search(dataset),
            "Panorama": baselines.tune_panorama(dataset)[1],
            "USearch": baselines.create_usearch_search(dataset),
            "NumPy": baselines.create_numpy_search(dataset),
        }
        rows += measure_search(
            dataset, baseline_searches, 30 if len(dataset.base) > 500_000 else 100
        )
    return format_markdown_table(CELL_HEADER, rows)


def benchmark_small_datasets() -> str:
    rows: list[list[object]] = []
    for name in ("sift", "minilm", "noise"):
        dataset = load_dataset(name)
        dataset = replace(dataset, base=dataset.base[:: len(dataset.base) // 1000].copy())
        rows += measure_search(dataset, {"Flat": baselines.create_faiss_flat_search(dataset)}, 1000)
    return format_markdown_table(CELL_HEADER, rows)


def measure_build(dataset: Dataset, factory_string: str, threads: int) -> list[float]:
    baselines.set_thread_count(threads)
    indexes: list[object] = []
    rounds = []
    for _ in range(ROUND_COUNT + 2):
        reset_scratch_path()
        vidx_seconds = measure_seconds(build_index, dataset, None, threads)
        indexes.clear()
        in_memory_seconds = measure_seconds(
            lambda: indexes.append(
                baselines.build_faiss_index(factory_string, baselines.prepare_base(dataset))
            )
        )
        reset_scratch_path("faiss")
        rounds.append(
            (
                vidx_seconds,
                in_memory_seconds,
                in_memory_seconds + measure_seconds(baselines.save_durably, indexes[0]),
            )
        )
    return [min(column) for column in zip(*rounds, strict=True)]


def benchmark_build() -> str:
    rows = []
    for name in DATASET_GENERATORS:
        dataset = load_dataset(name)
        factory_string = baselines.tune_panorama(dataset)[0]
        one_thread_times, two_thread_times = (
            measure_build(dataset, factory_string, threads) for threads in (1, 2)
        )
        size = get_directory_size(build_index(dataset))
        times = [
            f"{a:.2f} / {b:.2f}" for a, b in zip(one_thread_times, two_thread_times, strict=True)
        ]
        rows.append([name, f"{size / dataset.base.nbytes:.2f}x", *times])
    return format_markdown_table(
        ["Data", "On disk", "vidx", "Panorama in memory", "Panorama, saved and synced"], rows
    )


def measure_interfaces(dataset: Dataset) -> list[str]:
    path, count = build_index(dataset), len(dataset.queries)
    dataset.queries.tofile(raw_queries_path := reset_scratch_path("queries.f32"))
    search = open_search(path, 1)
    query = [VIDX_EXECUTABLE, "query", path, "--threads", 1, "--format", "tsv"]
    rounds = []
    for _ in range(ROUND_COUNT + 2):
        c_times = run_command(
            BUILD_DIRECTORY / "bench/time-search", path, raw_queries_path, dataset.base.shape[1]
        ).split()
        search(dataset.queries, 10)
        rounds.append(
            [
                float(c_times[0]),
                measure_seconds(search_one_by_one, search, dataset.queries, 10) / count,
                float(c_times[1]),
                measure_seconds(search, dataset.queries, 10) / count,
                measure_seconds(run_command, *query, dataset.queries_path) / count,
                measure_seconds(run_command, *query, "--id", 0),
            ]
        )
    *per_query_times, cold_start_seconds = (min(column) for column in zip(*rounds, strict=True))
    return [*map(format_microseconds, per_query_times), f"{cold_start_seconds * 1e3:.0f} ms"]


def benchmark_interfaces() -> str:
    sift = load_dataset("sift")
    datasets = [
        (f"sift, {rows:,} rows", replace(sift, base=sift.base[:rows])) for rows in (10, 1000)
    ]
    datasets += [(name, load_dataset(name)) for name in ("sift", "fashion-mnist", "minilm")]
    header = [
        "Data",
        "C, single",
        "Python, single",
        "C, batch",
        "Python, batch",
        "Command, batch",
        "Command, one query",
    ]
    return format_markdown_table(
        header, ([name, *measure_interfaces(dataset)] for name, dataset in datasets)
    )
