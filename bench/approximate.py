"""Compares ivfpq/2 with other approximate indexes, each tuned for the same recall."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import baselines
import numpy as np
import vidx
from ann_baselines import FAMILIES, load_best_settings
from data import REAL_DATASETS, Dataset, Vectors, load_dataset
from harness import (
    ROUND_COUNT,
    Search,
    build_index,
    format_markdown_table,
    format_microseconds,
    measure_seconds,
    open_search,
    search_one_by_one,
)
from matplotlib.figure import Figure
from tuning import K_VALUES, TARGET_RECALLS, compute_recall, load_ground_truth

PLOT_PATH = Path(__file__).resolve().parents[1] / "docs/recall-speed.svg"
MEASUREMENT_MODES = (("single", 1), ("single", 2), ("batch", 1), ("batch", 2))

# Seconds per query in each of MEASUREMENT_MODES, by (data set, k, target recall) and then by family
Times = dict[tuple[str, int, float], dict[str, list[float]]]


def find_min_target_recall(path: Path, dataset: Dataset, k: int, required_recall: float) -> float:
    """Returns the lowest ivfpq.target_recall whose measured recall is `required_recall`."""
    index, ground_truth, low, high = vidx.open(path), load_ground_truth(dataset), 0.5, 0.9999
    for _ in range(10):
        middle = 1 - ((1 - low) * (1 - high)) ** 0.5
        result_ids = index.search(dataset.queries, k, settings={"ivfpq.target_recall": middle})[1]
        low, high = (
            (middle, high)
            if compute_recall(result_ids, ground_truth) < required_recall
            else (low, middle)
        )
    return high


def measure_query_seconds(search: Search, queries: Vectors, k: int, mode: str) -> float:
    elapsed = (
        measure_seconds(search_one_by_one, search, queries, k)
        if mode == "single"
        else measure_seconds(search, queries, k)
    )
    return elapsed / len(queries)


def measure_families(dataset: Dataset, times: Times) -> None:
    path, queries = build_index(dataset, "ivfpq/2"), baselines.prepare_queries(dataset)
    best_settings = {family: load_best_settings(family, dataset) for family in FAMILIES}
    factories = {
        family: cache(create_factory(dataset)) for family, (_, create_factory) in FAMILIES.items()
    }
    for k, target_recall in (
        (k, target_recall) for k in K_VALUES for target_recall in TARGET_RECALLS
    ):
        settings = {"ivfpq.target_recall": find_min_target_recall(path, dataset, k, target_recall)}
        cell = times[dataset.name, k, target_recall] = defaultdict(list)
        for mode, threads in MEASUREMENT_MODES:
            vidx_search = open_search(path, threads, settings)
            vidx_search(queries, k)  # verifies the stored vectors' hashes on first use
            elapsed: dict[str, list[float]] = defaultdict(list)
            # Threads only slow the baselines' single queries, so those keep their one-thread times.
            families = [] if (mode, threads) == ("single", 2) else list(FAMILIES)
            candidates_by_family = {
                family: best_settings[family].get(f"{k} {target_recall} {mode}", [])
                for family in families
            }
            for _ in range(ROUND_COUNT):
                elapsed["vidx"].append(measure_query_seconds(vidx_search, queries, k, mode))
                for family, candidates in candidates_by_family.items():
                    for candidate in candidates:
                        search = factories[family](candidate.label).create_search(
                            candidate.effort, candidate.variant, threads
                        )
                        candidate.time = measure_query_seconds(search, queries, k, mode)
                        elapsed[family].append(candidate.time)
                    candidates_by_family[family] = sorted(candidates)[:1]
                    time.sleep(0.1 if threads > 1 else 0)  # lets the threads stop spinning
            for family in ("vidx", *FAMILIES):
                one_thread_time = cell[family][0] if (mode, threads) == ("single", 2) else np.nan
                cell[family].append(min(elapsed[family], default=one_thread_time))
        print(
            dataset.name,
            k,
            target_recall,
            {key: [*map(format_microseconds, row)] for key, row in cell.items()},
            flush=True,
        )


def save_plot(times: Times) -> None:
    figure = Figure((12, 6), layout="constrained")
    for k, row in zip(
        K_VALUES, figure.subplots(len(K_VALUES), len(REAL_DATASETS), sharex=True), strict=True
    ):
        for name, axes in zip(REAL_DATASETS, row, strict=True):
            for family in ("vidx", *FAMILIES):
                speeds = [
                    1 / times[name, k, target][family][MEASUREMENT_MODES.index(("batch", 1))]
                    for target in TARGET_RECALLS
                ]
                axes.plot(
                    TARGET_RECALLS, speeds, "o--" if family == "hnswlib" else "o-", label=family
                )
            axes.set(title=f"{name}, k = {k}", yscale="log", xticks=TARGET_RECALLS)
    figure.supxlabel("Recall")
    figure.supylabel("Queries per second, in a batch on one thread")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=6)
    figure.savefig(PLOT_PATH, metadata={"Date": None})


def run_benchmark() -> str:
    times: Times = {}
    for name in REAL_DATASETS:
        measure_families(load_dataset(name), times)
    save_plot(times)

    def format_speedups(cell: dict[str, list[float]], family: str) -> str:
        ratios = np.divide(cell[family], cell["vidx"])
        return (
            "not reached"
            if np.isnan(ratios).all()
            else " / ".join(f"{ratio:.1f}" for ratio in ratios)
        )

    rows = (
        [
            name,
            k,
            f"{target_recall:.2f}",
            *(" / ".join(map(format_microseconds, cell[family])) for family in ("vidx", "Faiss")),
            *(format_speedups(cell, family) for family in FAMILIES),
        ]
        for (name, k, target_recall), cell in times.items()
    )
    return format_markdown_table(
        ["Data", "k", "Recall", "vidx", "Faiss", *(f"Over {family}" for family in FAMILIES)], rows
    )


def measure_recalls(dataset: Dataset, settings: dict[str, object]) -> Iterator[list[object]]:
    k_values, count = (1, 10, 100), len(dataset.base)
    filters = {
        "none": None,
        "1%": np.random.default_rng(0).choice(count, count // 100, replace=False),
    }
    exact = vidx.open(build_index(dataset))
    ground_truth = {
        name: exact.search(dataset.queries, 100, allow=allow)[1] for name, allow in filters.items()
    }
    index = vidx.open(build_index(dataset, "ivfpq/2", settings=settings))
    for name, allow in filters.items():
        row: list[object] = [dataset.name, name]
        for target in TARGET_RECALLS:
            query_settings = {"ivfpq.target_recall": target}
            result_ids = (
                index.search(dataset.queries, k, allow=allow, settings=query_settings)[1]
                for k in k_values
            )
            row.append(
                " / ".join(f"{compute_recall(ids, ground_truth[name]):.3f}" for ids in result_ids)
            )
        yield row


def benchmark_calibration() -> str:
    rows = [row for name in REAL_DATASETS for row in measure_recalls(load_dataset(name), {})]
    if path := os.environ.get("VIDX_BENCH_CAPTIONS"):
        images, captions = np.load(path)
        rows.append(
            next(
                measure_recalls(
                    Dataset("captions", "cosine", images, captions), {"ivfpq.nlist": 16}
                )
            )
        )
    return format_markdown_table(
        ["Data", "Filter", *(f"Target {target:.2f}" for target in TARGET_RECALLS)], rows
    )
