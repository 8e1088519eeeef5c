"""The approximate baselines. Each family lists build labels, and builds or loads by label."""

import json
from collections.abc import Callable, Iterable
from dataclasses import astuple

import baselines
import faiss_ivf
import hnswlib
import lorann
import numpy as np
import rabitqlib
import scann
from data import Dataset, Vectors
from faiss_ivf import BASELINE_CACHE_DIRECTORY
from harness import Ids, Search
from tuning import RERANK_FACTORS, BestSettings, TunableIndex, TuningResult, tune_index

IndexFactory = Callable[[str], TunableIndex]


def get_list_counts(dataset: Dataset) -> tuple[int, int]:
    return (1024, 4096) if len(dataset.base) > 500_000 else (256, 1024)


def list_scann_labels(dataset: Dataset, _: BestSettings) -> Iterable[str]:
    """Label fields: leaves, dimensions per block, re-ranking type, and plain, soar or l2."""
    min_lists, max_lists = get_list_counts(dataset)
    block_dimension = 2 if dataset.base.shape[1] <= 128 else 4
    yield from (
        f"{min_lists} {block_dimension} INT8 plain",
        f"{max_lists} {block_dimension} INT8 plain",
        f"{2 * min_lists} 2 BFLOAT16 plain",
    )
    if dataset.metric == "cosine":
        yield from (f"{max_lists} {block_dimension} BFLOAT16 soar", f"{2 * min_lists} 2 FLOAT32 l2")


def create_scann_factory(dataset: Dataset) -> IndexFactory:
    def load_index(label: str) -> TunableIndex:
        leaves, block_dimension, reorder_type, variant = label.split()
        path = BASELINE_CACHE_DIRECTORY / f"{dataset.name} scann {label}"
        uses_dot_product = dataset.metric == "cosine" and variant != "l2"
        if not path.exists():
            builder = scann.scann_ops_pybind.builder(
                baselines.prepare_base(dataset),
                10,
                "dot_product" if uses_dot_product else "squared_l2",
            )
            builder.tree(
                int(leaves),
                1,
                256 * 1024,
                min_partition_size=10,
                spherical=uses_dot_product,
                quantize_centroids=True,
                soar_lambda=1.5 if variant == "soar" else None,
            )
            builder.score_ah(int(block_dimension), 0.2 if uses_dot_product else float("nan"))
            new_index = (
                builder.reorder(10, scann.ReorderType[reorder_type])
                .set_n_training_threads(2)
                .build()
            )
            path.mkdir()
            new_index.serialize(str(path))
        index = scann.scann_ops_pybind.load_searcher(str(path))
        index.set_num_threads(2)

        def create_search(nprobe: int, factor: float, threads: int) -> Search:
            def search(queries: Vectors, k: int) -> Ids:
                search_batch = (
                    index.search_batched if threads == 1 else index.search_batched_parallel
                )
                search_function, query_input = (
                    (index.search, queries[0]) if len(queries) == 1 else (search_batch, queries)
                )
                ids: Ids = search_function(query_input, k, int(k * factor), nprobe)[0]
                return ids

            return search

        return TunableIndex(int(leaves), RERANK_FACTORS, create_search)

    return load_index


def list_rabitq_labels(dataset: Dataset, _: BestSettings) -> Iterable[str]:
    """Label fields: lists, and bits per dimension."""
    min_lists, max_lists = get_list_counts(dataset)
    return (f"{min_lists} 7", f"{max_lists} 7", f"{2 * min_lists} 5", f"{2 * min_lists} 9")


def create_rabitq_factory(dataset: Dataset) -> IndexFactory:
    def load_index(label: str) -> TunableIndex:
        list_count, bits = map(int, label.split())
        path = BASELINE_CACHE_DIRECTORY / f"{dataset.name} rabitq {label}"
        if not path.exists():
            new_index = rabitqlib.IvfIndex(dataset.base.shape[1], list_count, nbits=bits, seed=1)
            new_index.add(baselines.prepare_base(dataset))
            new_index.save(path)
        index = rabitqlib.IvfIndex.load(path)

        def create_search(nprobe: int, high_accuracy: float, threads: int) -> Search:
            options = {"high_accuracy": bool(high_accuracy), "num_threads": threads}
            return lambda queries, k: index.search(queries, k, nprobe, **options)[0]

        return TunableIndex(list_count, (0, 1), create_search)

    return load_index


def list_lorann_labels(dataset: Dataset, _: BestSettings) -> Iterable[str]:
    """Label fields: clusters, reduced dimension, and bits."""
    min_lists, max_lists = get_list_counts(dataset)
    small, large = (96, 128) if dataset.base.shape[1] <= 128 else (128, 256)
    yield from (
        f"{min_lists} {small} 4",
        f"{max_lists} {small} 4",
        f"{2 * min_lists} {large} 4",
        f"{2 * min_lists} {large} 8",
    )
    if large > 128:
        yield from (
            f"{min_lists // 2} {small} 4",
            f"{2 * min_lists} {small} 4",
            f"{min_lists} 64 4",
            f"{min_lists} {large} 4",
        )


def create_lorann_factory(dataset: Dataset) -> IndexFactory:
    def load_index(label: str) -> TunableIndex:
        clusters, dimension, bits = map(int, label.split())
        path = BASELINE_CACHE_DIRECTORY / f"{dataset.name} lorann {label}"
        if not path.exists():
            base, distance = (
                baselines.prepare_base(dataset),
                lorann.L2 if dataset.metric == "l2" else lorann.IP,
            )
            reduced = dimension if dimension < base.shape[1] else None
            new_index = lorann.LorannIndex(base, clusters, reduced, bits, distance=distance)
            new_index.build()
            new_index.save(str(path))
        index = lorann.LorannIndex.load(str(path))

        def create_search(nprobe: int, factor: float, threads: int) -> Search:
            def search(queries: Vectors, k: int) -> Ids:
                query_input, rerank_count = (
                    queries[0] if len(queries) == 1 else queries,
                    int(k * factor),
                )
                return np.asarray(
                    index.search(query_input, k, nprobe, rerank_count, n_threads=threads)
                )

            return search

        return TunableIndex(clusters, RERANK_FACTORS, create_search)

    return load_index


def create_hnsw_factory(dataset: Dataset) -> IndexFactory:
    def load_index(label: str) -> TunableIndex:
        path = BASELINE_CACHE_DIRECTORY / f"{dataset.name} hnswlib {label}"
        index = hnswlib.Index("l2", dataset.base.shape[1])
        if path.exists():
            index.load_index(str(path))
        else:
            index.init_index(len(dataset.base), int(label), 200)
            index.add_items(baselines.prepare_base(dataset))
            index.save_index(str(path))

        def create_search(effort: int, _: float, threads: int) -> Search:
            def search(queries: Vectors, k: int) -> Ids:
                index.set_ef(k + k * (effort - 1) // 10)  # hnswlib uses max(ef, k)
                ids: Ids = index.knn_query(queries, k, threads)[0].view(np.int64)
                return ids

            return search

        return TunableIndex(4096, (0,), create_search)

    return load_index


FAMILIES: dict[
    str, tuple[Callable[[Dataset, BestSettings], Iterable[str]], Callable[[Dataset], IndexFactory]]
] = {
    "Faiss": (faiss_ivf.list_labels, faiss_ivf.IndexFactory),
    "ScaNN": (list_scann_labels, create_scann_factory),
    "rabitqlib": (list_rabitq_labels, create_rabitq_factory),
    "LoRANN": (list_lorann_labels, create_lorann_factory),
    "hnswlib": (lambda *_: ["16"], create_hnsw_factory),
}


def load_best_settings(family: str, dataset: Dataset) -> BestSettings:
    """Tuning is slow, so the result is cached. Delete the cache's `baselines` to tune again."""
    BASELINE_CACHE_DIRECTORY.mkdir(exist_ok=True)
    path = BASELINE_CACHE_DIRECTORY / f"{dataset.name} {family}.json"
    if not path.exists():
        list_labels, create_factory = FAMILIES[family]
        load_index, tuned_labels = create_factory(dataset), set()
        best_settings: BestSettings = {}
        for label in list_labels(dataset, best_settings):
            if label not in tuned_labels:
                print(f"Tuning {family} {label} on {dataset.name}", flush=True)
                tuned_labels.add(label)
                tune_index(label, load_index(label), dataset, best_settings)
        path.write_text(json.dumps(best_settings, default=astuple))
    stored = json.loads(path.read_text())
    return {key: [TuningResult(*fields) for fields in results] for key, results in stored.items()}
