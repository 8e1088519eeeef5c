"""Faiss's FastScan and RaBitQ indexes with refinement, and a search of their build options."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import baselines
import faiss
import numpy as np
from data import CACHE_DIRECTORY, Dataset, Vectors
from harness import Search
from tuning import RERANK_FACTORS, BestSettings, TunableIndex

BASELINE_CACHE_DIRECTORY = CACHE_DIRECTORY / "peers"


class IndexSpec(NamedTuple):
    dimension: int  # after a PCA and a random rotation, if it is less than the data's
    list_count: int
    code: str  # a factory string, with {} for the number of subvectors
    subvector_dimension: int
    refiner: str = "Flat"
    uses_fast_quantizer: bool = False  # the coarse quantizer is FastScan too

    @property
    def label(self) -> str:
        return " ".join(map(str, self))

    @staticmethod
    def from_label(label: str) -> "IndexSpec":
        dimension, list_count, code, subvector_dimension, refiner, uses_fast_quantizer = (
            label.split()
        )
        return IndexSpec(
            int(dimension),
            int(list_count),
            code,
            int(subvector_dimension),
            refiner,
            uses_fast_quantizer == "True",
        )


class IndexFactory:
    """Builds indexes by label. Indexes and centroids are cached on disk."""

    def __init__(self, dataset: Dataset) -> None:
        self.name, self.base = dataset.name, baselines.prepare_base(dataset)
        self.get_refiner = lru_cache(
            lambda factory: baselines.build_faiss_index(factory, self.base)
        )
        self.get_reduced = lru_cache(self.reduce_dimension)
        BASELINE_CACHE_DIRECTORY.mkdir(exist_ok=True)

    def reduce_dimension(self, dimension: int) -> tuple[Any, Vectors]:
        if dimension == self.base.shape[1]:
            return None, self.base
        pca = faiss.PCAMatrix(self.base.shape[1], dimension, 0, True)
        pca.train(self.base)
        return pca, pca.apply(self.base)

    def load_centroids(self, dimension: int, list_count: int) -> Vectors:
        path = BASELINE_CACHE_DIRECTORY / f"{self.name} {dimension} {list_count}.npy"
        if not path.exists():
            kmeans = faiss.Kmeans(dimension, list_count, niter=10, min_points_per_centroid=1)
            kmeans.train(self.get_reduced(dimension)[1])
            np.save(path, kmeans.centroids)
        centroids: Vectors = np.load(path)
        return centroids

    def load_ivf_index(self, spec: IndexSpec) -> Any:
        factory = (
            f"IVF{spec.list_count},{spec.code.format(spec.dimension // spec.subvector_dimension)}"
        )
        path = BASELINE_CACHE_DIRECTORY / f"{self.name} {spec.dimension} {factory}"
        if not path.exists():
            baselines.set_thread_count(2)
            index, rows = (
                faiss.index_factory(spec.dimension, factory),
                self.get_reduced(spec.dimension)[1],
            )
            index.quantizer.add(self.load_centroids(spec.dimension, spec.list_count))
            index.train(rows)
            index.add(rows)
            faiss.write_index(index, str(path))
        return faiss.read_index(str(path))

    def __call__(self, label: str) -> TunableIndex:
        spec = IndexSpec.from_label(label)
        inner = inverted = self.load_ivf_index(spec)
        if spec.uses_fast_quantizer:
            factory = f"PQ{spec.dimension // 2}x4fs,RFlat"
            quantizer = baselines.build_faiss_index(
                factory, self.load_centroids(spec.dimension, spec.list_count)
            )
            quantizer.k_factor = 2
            inverted.quantizer, inverted.own_fields = quantizer, False
            inverted.referenced_objects = [quantizer]
        if pca := self.get_reduced(spec.dimension)[0]:
            inner = faiss.IndexPreTransform(pca, inverted)
        index = faiss.IndexRefine(inner, self.get_refiner(spec.refiner))

        def create_search(nprobe: int, factor: float, threads: int) -> Search:
            faiss.omp_set_num_threads(threads)
            inverted.nprobe, index.k_factor = nprobe, factor
            return lambda queries, k: index.search(queries, k)[1]

        return TunableIndex(spec.list_count, RERANK_FACTORS, create_search)


def list_labels(dataset: Dataset, best_settings: BestSettings) -> Iterator[str]:
    """Coordinate descent: varies one option at a time, in the specs that are most often best."""
    row_count, full_dimension = dataset.base.shape
    list_counts = (1024, 2048, 4096) if row_count > 500_000 else (256, 512, 1024)
    dimensions = [
        full_dimension,
        *(
            dimension
            for dimension in (256, 128, 64)
            if full_dimension / 13 < dimension < full_dimension
        ),
    ]
    yield from (
        IndexSpec(dimension, list_counts[1], "PQ{}x4fs", 2).label
        for dimension in reversed(dimensions)
    )
    codes = [("PQ{}x4fs", 4), ("PQ{}x4fs", 8), ("PQ{}x4fs", 1), ("PQ{}x4fsr", 2), ("RaBitQfs", 1)]
    options: list[tuple[int, list[dict[str, Any]]]] = [
        (
            1,
            [
                {"code": code, "subvector_dimension": subvector_dimension}
                for code, subvector_dimension in codes
            ],
        ),
        (2, [{"list_count": list_counts[0]}, {"list_count": list_counts[2]}]),
        (1, [{"list_count": list_counts[0] // 2}]),
        (
            3,
            [
                {"uses_fast_quantizer": True},
                {"uses_fast_quantizer": True, "list_count": list_counts[2]},
            ],
        ),
        (3, [{"refiner": "SQ8"}, {"refiner": "SQfp16"}]),
    ]
    for spec_count, changes in options:
        best_labels = [choices[0].label for choices in best_settings.values()]
        for label in sorted(dict.fromkeys(best_labels), key=best_labels.count, reverse=True)[
            :spec_count
        ]:
            yield from (IndexSpec.from_label(label)._replace(**change).label for change in changes)
