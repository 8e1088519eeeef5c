"""Recall while an index grows from one row under distribution drift, and then shrinks by 90%."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import vidx
from data import Dataset, Vectors, load_dataset, normalize_rows
from harness import Ids, format_markdown_table, reset_scratch_path
from tuning import compute_recall

K = 10
ADD_ROWS = 50
REMOVAL_ROWS = 100
CHECKPOINT_COUNT = 24  # while it grows, and half as many while it shrinks
QUERY_COUNT = 400

BACKENDS: dict[str, tuple[str, Mapping[str, object]]] = {
    "buffer-merge": ("buffer-merge", {}),
    "buffer-merge over ivfpq/1": ("buffer-merge", {"buffer-merge.main": "ivfpq/1"}),
    "ivfpq/2": ("ivfpq/2", {}),
}


def create_orderings(dataset: Dataset) -> dict[str, Vectors]:
    """The rows are ordered by scene, which is a mild drift. Sorting by PCA gives a stronger one."""
    centered = dataset.base - dataset.base.mean(0)
    direction = np.linalg.eigh(centered.T @ centered)[1][:, -1]
    return {
        "by scene": dataset.base,
        "by first component": dataset.base[np.argsort(centered @ direction)],
    }


@dataclass
class Checkpoint:
    """The live rows [first, end), queries near all of them and the newest 5%, and ground truth."""

    first: int
    end: int
    queries: list[Vectors]
    ground_truths: list[Ids]

    def measure_recalls(self, index: vidx.Index) -> list[float]:
        return [
            compute_recall(index.search(queries, K)[1], ground_truth)
            for queries, ground_truth in zip(self.queries, self.ground_truths, strict=True)
        ]


def create_checkpoints(rows: Vectors) -> Iterator[Checkpoint]:
    """A query is a row moved a third of the way to a nearby row, so it has no exact duplicate."""
    rng = np.random.default_rng(0)
    row_count = len(rows)
    ends = np.unique(
        np.r_[
            np.geomspace(100, row_count, CHECKPOINT_COUNT // 2), np.linspace(0, row_count, 13)[1:]
        ]
    )
    firsts = np.linspace(0, 0.9 * row_count, CHECKPOINT_COUNT // 2 + 1)[1:]
    for first, end in [(0, round(end)) for end in ends] + [
        (round(offset), row_count) for offset in firsts
    ]:
        queries = []
        for start in (first, end - max(20, (end - first) // 20)):
            source_indices = rng.integers(start, end, QUERY_COUNT)
            nearby_indices = np.clip(
                source_indices + rng.integers(-300, 300, QUERY_COUNT), start, end - 1
            )
            queries.append((2 * rows[source_indices] + rows[nearby_indices]) / 3)
        live = normalize_rows(rows[first:end])
        ground_truths = [
            first + np.argpartition(-(query_set @ live.T), K)[:, :K] for query_set in queries
        ]
        yield Checkpoint(first, end, queries, ground_truths)


def measure_rebuilt_recalls(
    rows: Vectors, checkpoint: Checkpoint, backend: str, settings: Mapping[str, object]
) -> list[float]:
    with vidx.create(reset_scratch_path("rebuilt"), backend, settings) as index:
        index.add(
            rows[checkpoint.first : checkpoint.end], np.arange(checkpoint.first, checkpoint.end)
        )
        return checkpoint.measure_recalls(index)


def measure_drift(
    rows: Vectors, checkpoints: list[Checkpoint], backend: str, settings: Mapping[str, object]
) -> list[str]:
    settings = {"index.metric": "cosine", **settings}
    live_recalls, rebuilt_recalls = [], []
    with vidx.create(reset_scratch_path(), backend, settings) as index:
        index.add(rows[:1])
        first, end = 0, 1
        for checkpoint in checkpoints:
            for offset in range(end, checkpoint.end, ADD_ROWS):
                index.add(rows[offset : min(offset + ADD_ROWS, checkpoint.end)])
            for offset in range(first, checkpoint.first, REMOVAL_ROWS):
                index.remove(np.arange(offset, min(offset + REMOVAL_ROWS, checkpoint.first)))
            first, end = checkpoint.first, checkpoint.end
            live_recalls.append(checkpoint.measure_recalls(index))
            rebuilt_recalls.append(measure_rebuilt_recalls(rows, checkpoint, backend, settings))
    gaps = np.array(live_recalls) - np.array(rebuilt_recalls)
    return [
        f"{np.min(live_recalls):.3f}",
        f"{np.min(rebuilt_recalls):.3f}",
        *(f"{gap:+.3f}" for gap in gaps.min(0)),
    ]


def run_benchmark() -> str:
    lines = []
    for order, rows in create_orderings(load_dataset("resnet")).items():
        checkpoints = list(create_checkpoints(rows))
        for name, (backend, settings) in BACKENDS.items():
            lines.append([order, name, *measure_drift(rows, checkpoints, backend, settings)])
            print(lines[-1], flush=True)
    header = [
        "Order",
        "Backend",
        "Lowest recall",
        "Lowest of a new build",
        "Worst gap",
        "On the newest",
    ]
    return format_markdown_table(header, lines)
