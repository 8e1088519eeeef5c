"""Times the other Python calls on the default backend, at several index sizes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import baselines
import faiss
import numpy as np
import patches
import vidx
from data import Dataset, Vectors
from harness import (
    ROUND_COUNT,
    benchmark_interleaved,
    format_markdown_table,
    format_milliseconds,
    format_speedup,
    measure_seconds,
    reset_scratch_path,
)

SIZES = (2_000, 200_000, 2_000_000)
QUERY_COUNT, SINGLE_QUERY_COUNT, LOOKUP_COUNT = 200, 10, 1000

# A name, vidx's time, and Faiss's if it has such a call
Timing = tuple[str, float, float | None]


def measure_best_seconds(function: Callable[[], object]) -> float:
    return min(measure_seconds(function) for _ in range(ROUND_COUNT))


def measure_searches(index: vidx.Index, flat: Any, queries: Vectors) -> Iterator[Timing]:
    count, rng = len(index), np.random.default_rng(0)
    radius = float(np.quantile(index.search(queries, 100)[0][:, -1], 0.25))
    cases: dict[str, tuple[Callable[[Vectors, int], Any], Callable[[Vectors, int], Any], int]] = {
        f"k = {k:,}": (index.search, flat.search, min(k, count)) for k in (10, 1000, 10_000)
    }
    cases["A radius"] = (
        lambda batch, _: index.search(batch, radius=radius),
        lambda batch, _: flat.range_search(batch, radius),
        0,
    )
    for selectivity in (0.5, 0.01):
        mask = rng.random(count) < selectivity
        allow, bits = index.filter(np.flatnonzero(mask)), np.packbits(mask, bitorder="little")
        options = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bits))
        cases[f"A {selectivity:.0%} filter"] = (
            lambda batch, k, allow=allow: index.search(batch, k, allow=allow),  # type: ignore[misc]
            lambda batch, k, options=options: flat.search(batch, k, params=options),  # type: ignore[misc]
            10,
        )
    for name, (vidx_search, faiss_search, k) in cases.items():
        actual, expected = (
            vidx_search(queries[:SINGLE_QUERY_COUNT], k)[1],
            faiss_search(queries[:SINGLE_QUERY_COUNT], k)[-1],
        )
        mismatch_count = len(np.setxor1d(np.concatenate(actual), expected))
        if mismatch_count > expected.size / 100:
            raise SystemExit(
                f"{name}: vidx and Faiss differ in {mismatch_count} of {expected.size} ids, "
                "expected at most 1%"
            )
        vidx_search(queries, k)  # verifies the stored vectors' hashes on first use
        for single_query_count in (SINGLE_QUERY_COUNT, 0):
            times = benchmark_interleaved(
                {"vidx": vidx_search, "Faiss": faiss_search}, queries, k, single_query_count
            )
            yield (
                f"{name}, {'single' if single_query_count else 'batch'}",
                times["vidx"],
                times["Faiss"],
            )


def compare_with_faiss(dataset: Dataset, path: Path) -> Iterator[Timing]:
    query, sample_ids = (
        dataset.queries[:1],
        np.random.default_rng(0).permutation(len(dataset.base))[:LOOKUP_COUNT],
    )
    flat, index = faiss.IndexFlatL2(dataset.base.shape[1]), vidx.create(path)
    baselines.set_thread_count(2)
    reset_scratch_path("faiss")
    saved_paths: list[Path] = []
    yield (
        "`add`, durably",
        measure_seconds(index.add, dataset.base),
        measure_seconds(flat.add, dataset.base)
        + measure_seconds(lambda: saved_paths.append(baselines.save_durably(flat))),
    )
    yield (
        "`open`, and a first query",
        measure_best_seconds(lambda: vidx.open(path).search(query)),
        min(
            measure_best_seconds(
                lambda flags=flags: faiss.read_index(str(saved_paths[0]), flags).search(query, 10)  # type: ignore[misc]
            )
            for flags in (0, faiss.IO_FLAG_MMAP_IFC)
        ),
    )
    baselines.set_thread_count(1)
    yield from measure_searches(vidx.open(path, threads=1), flat, dataset.queries[:QUERY_COUNT])
    yield (
        "`get` 1,000",
        measure_best_seconds(lambda: index.get(sample_ids)),
        measure_best_seconds(lambda: flat.reconstruct_batch(sample_ids)),
    )
    yield (
        "`remove` 1,000",
        measure_seconds(index.remove, sample_ids),
        measure_seconds(flat.remove_ids, sample_ids),
    )
    yield "`compact` after that", measure_seconds(index.compact), None
    yield "`rebuild`", measure_seconds(index.rebuild), None
    yield "`verify`", measure_seconds(index.verify), None
    yield "`open` and `info`", measure_best_seconds(lambda: vidx.open(path).info()), None


def measure_named_items(dataset: Dataset, path: Path) -> Iterator[Timing]:
    rng, count = np.random.default_rng(0), len(dataset.base)
    ids = rng.choice(2**62, count, replace=False)
    names = [f"{number:016x}" for number in rng.choice(2**62, count, replace=False)]
    index = vidx.create(path)
    yield (
        "`add` with random ids and names",
        measure_seconds(index.add, dataset.base, ids, names),
        None,
    )
    yield "`names` of 1,000", measure_seconds(index.names, ids[:LOOKUP_COUNT]), None
    yield "`ids` of 1,000", measure_seconds(index.ids, names[-LOOKUP_COUNT:]), None
    yield "Every id", measure_best_seconds(index.ids), None
    yield "`verify` with names", measure_seconds(index.verify), None


def format_cell(vidx_seconds: float, faiss_seconds: float | None) -> str:
    return (
        format_speedup(vidx_seconds, faiss_seconds, format_milliseconds)
        if faiss_seconds
        else format_milliseconds(vidx_seconds)
    )


def run_benchmark() -> str:
    rows: dict[str, list[str]] = {}
    for dataset in map(patches.load_patches, SIZES):
        for measure in (compare_with_faiss, measure_named_items):
            for name, vidx_seconds, faiss_seconds in measure(dataset, reset_scratch_path()):
                rows.setdefault(name, [name]).append(format_cell(vidx_seconds, faiss_seconds))
    return format_markdown_table(
        ["Milliseconds", *(f"{size:,} rows" for size in SIZES)], rows.values()
    )
