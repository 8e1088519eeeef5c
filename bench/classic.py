"""Compares ivfpq with Faiss at the same settings: version 1's search, and both versions' builds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import baselines
import faiss
import numpy as np
import vidx
from data import REAL_DATASETS, Dataset, load_dataset
from harness import (
    Ids,
    Search,
    benchmark_interleaved,
    build_index,
    format_markdown_table,
    format_speedup,
    measure_seconds,
    open_search,
)
from tuning import compute_recall, load_ground_truth

NLIST_AND_M = {
    "sift": (1024, 32),
    "fashion-mnist": (1024, 56),
    "resnet": (4096, 32),
    "minilm": (1024, 48),
}
BUILD_NPROBE, RERANK_COUNT = 16, 500


@dataclass
class FaissIndexes:
    ivfpq: Any
    fast_scan: Any
    ivfpq_seconds: float
    fast_scan_seconds: float


@cache
def build_faiss_indexes(name: str, threads: int) -> FaissIndexes:
    """Builds IVFPQ and FastScan from one k-means run, whose time is added to both."""
    base, (list_count, subvector_count) = (
        baselines.prepare_base(load_dataset(name)),
        NLIST_AND_M[name],
    )
    dimension = base.shape[1]
    baselines.set_thread_count(threads)
    coarse = faiss.index_factory(dimension, f"IVF{list_count},Flat")
    clustering_seconds, timed_indexes = measure_seconds(coarse.train, base), []
    for code in (f"PQ{subvector_count}x8np", f"PQ{dimension // 2}x4fs"):
        index = faiss.index_factory(dimension, f"IVF{list_count},{code}")
        index.quantizer.add(coarse.quantizer.reconstruct_n(0, list_count))
        timed_indexes.append(
            (
                index,
                clustering_seconds
                + measure_seconds(index.train, base)
                + measure_seconds(index.add, base),
            )
        )
    (ivfpq, ivfpq_seconds), (fast_scan, fast_scan_seconds) = timed_indexes
    return FaissIndexes(ivfpq, fast_scan, ivfpq_seconds, fast_scan_seconds)


def create_faiss_search(index: Any, nprobe: int) -> Search:
    faiss.extract_index_ivf(index).nprobe = nprobe
    return lambda queries, k: index.search(queries, k)[1]


def get_version_1_settings(name: str) -> dict[str, object]:
    return dict(zip(("ivfpq.nlist", "ivfpq.m"), NLIST_AND_M[name], strict=True))


def measure_search(dataset: Dataset) -> Iterator[list[object]]:
    path = build_index(dataset, "ivfpq/1", settings=get_version_1_settings(dataset.name))
    queries, (list_count, subvector_count) = (
        baselines.prepare_queries(dataset),
        NLIST_AND_M[dataset.name],
    )
    for nprobe in (1, 4, 16, 64):
        faiss_search, cells = (
            create_faiss_search(build_faiss_indexes(dataset.name, 2).ivfpq, nprobe),
            [],
        )
        for single_query_count, threads in ((300, 1), (300, 2), (0, 1), (0, 2)):
            baselines.set_thread_count(1 if single_query_count else threads)
            vidx_search = open_search(path, threads, {"ivfpq.nprobe": nprobe})
            vidx_search(queries, 10)
            times = benchmark_interleaved(
                {"vidx": vidx_search, "Faiss": faiss_search}, queries, 10, single_query_count
            )
            cells.append(format_speedup(times["vidx"], times["Faiss"]))
        recall_cell = " / ".join(
            f"{compute_recall(search(queries, 10), load_ground_truth(dataset)):.3f}"
            for search in (vidx_search, faiss_search)
        )
        yield [
            f"{dataset.name}, `IVF{list_count},PQ{subvector_count}`",
            nprobe,
            recall_cell,
            *cells,
        ]


def benchmark_search() -> str:
    header = [
        "Index",
        "nprobe",
        "Recall at 10",
        "Single",
        "Single, 2 threads",
        "Batch",
        "Batch, 2 threads",
    ]
    return format_markdown_table(
        header, (row for name in REAL_DATASETS for row in measure_search(load_dataset(name)))
    )


def benchmark_first_neighbor() -> str:
    dataset = load_dataset("resnet")
    queries, ground_truth, rows = (
        baselines.prepare_queries(dataset),
        load_ground_truth(dataset)[:, :1],
        [],
    )

    def format_hit_rates(*result_ids: Ids) -> list[str]:
        return [
            " / ".join(f"{np.any(ids[:, :k] == ground_truth, 1).mean():.3f}" for ids in result_ids)
            for k in (1, 10, 100)
        ]

    baselines.set_thread_count(2)
    for subvector_count in (4, 8, 16, 32):
        vidx_search = open_search(
            build_index(
                dataset, "ivfpq/1", settings={"ivfpq.nlist": 1, "ivfpq.m": subvector_count}
            ),
            2,
        )
        faiss_ids = baselines.build_faiss_index(
            f"PQ{subvector_count}x8np", baselines.prepare_base(dataset)
        ).search(queries, 100)[1]
        rows.append(
            [f"`PQ{subvector_count}`", *format_hit_rates(vidx_search(queries, 100), faiss_ids)]
        )
    path = build_index(dataset, "ivfpq/1", settings=get_version_1_settings(dataset.name))
    for nprobe in (1, 4, 16, 64):
        searches = (
            open_search(path, 2, {"ivfpq.nprobe": nprobe}),
            create_faiss_search(build_faiss_indexes(dataset.name, 2).ivfpq, nprobe),
        )
        rows.append(
            [
                f"`IVF4096,PQ32`, nprobe {nprobe}",
                *format_hit_rates(*(search(queries, 100) for search in searches)),
            ]
        )
    return format_markdown_table(["Index", "In the first 1", "10", "100"], rows)


def measure_build(dataset: Dataset) -> Iterator[list[object]]:
    queries, list_count = baselines.prepare_queries(dataset), NLIST_AND_M[dataset.name][0]
    faiss_indexes = [build_faiss_indexes(dataset.name, threads) for threads in (1, 2)]
    refined = faiss.IndexRefine(
        faiss_indexes[1].fast_scan,
        baselines.build_faiss_index("Flat", baselines.prepare_base(dataset)),
    )
    refined.k_factor = RERANK_COUNT / 10
    versions: list[tuple[str, dict[str, object], Any, list[float]]] = [
        (
            "ivfpq/1",
            get_version_1_settings(dataset.name),
            faiss_indexes[1].ivfpq,
            [indexes.ivfpq_seconds for indexes in faiss_indexes],
        ),
        (
            "ivfpq/2",
            {"ivfpq.nlist": list_count, "ivfpq.rerank": RERANK_COUNT},
            refined,
            [indexes.fast_scan_seconds for indexes in faiss_indexes],
        ),
    ]
    for backend, settings, baseline, faiss_times in versions:
        cells = []
        for threads, faiss_seconds in enumerate(faiss_times, 1):
            elapsed = min(
                measure_seconds(build_index, dataset, backend, threads, settings) for _ in range(2)
            )
            cells.append(format_speedup(elapsed, faiss_seconds, "{:.1f}".format))
        path = build_index(dataset, backend, settings=settings)
        searches = (
            open_search(path, 2, {"ivfpq.nprobe": BUILD_NPROBE}),
            create_faiss_search(baseline, BUILD_NPROBE),
        )
        recall_cell = " / ".join(
            f"{compute_recall(search(queries, 10), load_ground_truth(dataset)):.3f}"
            for search in searches
        )
        relative_size = int(vidx.open(path).info()["backend_bytes"]) / dataset.base.nbytes
        yield [
            dataset.name,
            list_count,
            f"`{backend}`",
            *cells,
            recall_cell,
            f"{relative_size:.2f}",
        ]


def benchmark_build() -> str:
    header = [
        "Data",
        "Lists",
        "Backend",
        "One thread, s",
        "Two threads, s",
        "Recall at 10",
        "Backend files",
    ]
    return format_markdown_table(
        header, (row for name in REAL_DATASETS for row in measure_build(load_dataset(name)))
    )
