"""The exact baseline searches, each at its best settings. For cosine, they index unit vectors."""

import os
import re
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import threadpoolctl
import usearch.index
from data import Dataset, Vectors, normalize_rows
from harness import Ids, Search, measure_seconds, reset_scratch_path, search_one_by_one

SIMD_BLAS_KERNELS = {"Haswell", "Zen", "SkylakeX", "Cooperlake", "SapphireRapids"}

faiss.cvar.distance_compute_blas_threshold = 20_000  # rows x dimension; every batch here uses BLAS
thread_count = 1


def set_thread_count(count: int) -> None:
    global thread_count
    thread_count = count
    faiss.omp_set_num_threads(count)
    threadpoolctl.threadpool_limits(count)


def describe_machine() -> str:
    """Describes the CPU and the baselines. Exits if a baseline is not using its SIMD code."""
    kernels = {
        library["architecture"]
        for library in threadpoolctl.threadpool_info()
        if library["user_api"] == "blas"
    }
    faiss_level = faiss.SIMDConfig.get_level_name()
    usearch_level = usearch.index.Index(ndim=128, dtype="f32").hardware_acceleration
    if os.uname().machine == "x86_64" and (
        kernels - SIMD_BLAS_KERNELS or "AVX" not in faiss_level or usearch_level == "serial"
    ):
        raise SystemExit(
            f"A baseline lacks SIMD: OpenBLAS uses {kernels}, Faiss {faiss_level}, "
            f"USearch {usearch_level}"
        )
    cpu_info = dict(
        re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    )
    return (
        f"{cpu_info.get('model name')} (family {cpu_info.get('cpu family')}), "
        f"{os.cpu_count()} cores. "
        f"vidx uses {os.environ.get('VIDX_SIMD', 'its best SIMD level')}.\n"
        f"Faiss {version('faiss-cpu')} ({faiss_level}), "
        f"USearch {version('usearch')} ({usearch_level}), "
        f"NumPy {version('numpy')}; OpenBLAS kernel {', '.join(sorted(kernels))}."
    )


def prepare_base(dataset: Dataset) -> Vectors:
    return normalize_rows(dataset.base) if dataset.metric == "cosine" else dataset.base


def prepare_queries(dataset: Dataset) -> Vectors:
    return prepare_base(replace(dataset, base=dataset.queries))


def build_faiss_index(factory_string: str, base: Vectors, metric: int = faiss.METRIC_L2) -> Any:
    index = faiss.index_factory(base.shape[1], factory_string, metric)
    index.train(base)
    index.add(base)
    return index


def save_durably(index: Any) -> Path:
    """Before timing this, call reset_scratch_path("faiss"), or the deletion is timed too."""
    path = reset_scratch_path("faiss") / "index"
    path.parent.mkdir()
    faiss.write_index(index, str(path))
    with open(path) as file:
        os.fsync(file.fileno())
    return path


def create_faiss_flat_search(dataset: Dataset) -> Search:
    """The cosine ranking is independent of the query's norm, so queries are not normalized."""
    index = build_faiss_index(
        "Flat",
        prepare_base(dataset),
        faiss.METRIC_L2 if dataset.metric == "l2" else faiss.METRIC_INNER_PRODUCT,
    )
    return lambda queries, k: index.search(queries, k)[1]


def tune_panorama(dataset: Dataset) -> tuple[str, Search]:
    """PCA and FlatL2Panorama, with the number of levels and batch size that search fastest."""
    dimension = dataset.base.shape[1]
    rotation = faiss.PCAMatrix(dimension, dimension)
    base = prepare_base(dataset)
    rotation.train(base)
    rotated = rotation.apply(base)

    def measure_variant(levels: int, batch: int) -> tuple[float, str, Search]:
        inner = faiss.IndexFlatL2Panorama(dimension, levels, batch)
        inner.add(rotated)
        index = faiss.IndexPreTransform(rotation, inner)

        def search(queries: Vectors, k: int) -> Ids:
            if dataset.metric == "cosine":
                queries = queries.copy()
                faiss.normalize_L2(queries)
            ids: Ids = index.search(queries, k)[1]
            return ids

        elapsed = min(
            measure_seconds(search_one_by_one, search, dataset.queries[-20:], 10) for _ in range(2)
        )
        return elapsed, f"PCA{dimension},FlatL2Panorama{levels}_{batch}", search

    levels = [dimension // width for width in (8, 16, 32, 48, 64) if dimension % width == 0]
    trials = (measure_variant(count, batch) for count in levels for batch in (256, 1024))
    return min(trials, key=lambda trial: trial[0])[1:]


def create_usearch_search(dataset: Dataset) -> Search:
    base = prepare_base(dataset)
    metric = (
        usearch.index.MetricKind.L2sq if dataset.metric == "l2" else usearch.index.MetricKind.IP
    )

    def search(queries: Vectors, k: int) -> Ids:
        matches = usearch.index.search(base, queries, k, metric, exact=True, threads=thread_count)
        return np.reshape(matches.keys, (len(queries), k)).view(np.int64)

    return search


def create_numpy_search(dataset: Dataset) -> Search:
    base = prepare_base(dataset)
    half_squared_norms = np.einsum("ij,ij->i", base, base) / 2

    def search_batch(queries: Vectors, k: int) -> Ids:
        scores = queries @ base.T
        if dataset.metric == "l2":
            scores -= half_squared_norms
        if k == 1:
            return np.asarray(scores.argmax(1)[:, None])
        best = np.argpartition(scores, -k)[:, -k:]
        return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)

    batch_size = max(100, 10**8 // len(base))
    return lambda queries, k: np.vstack(
        [search_batch(queries[i : i + batch_size], k) for i in range(0, len(queries), batch_size)]
    )
