"""Interleaves adds, removals and queries, and compares with LanceDB and sqlite-vec."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

import numpy as np
import vidx
from data import Vectors, load_dataset, normalize_rows
from harness import (
    Ids,
    create_durable_database,
    format_markdown_table,
    format_microseconds,
    reset_scratch_path,
)

K = 10
INITIAL_ROW_COUNT = 100_000
# (rows per add and per removal, rounds, rounds between queries)
WORKLOADS = [(1, 3000, 10), (100, 150, 1)]
QUERIES_PER_OPTIMIZE, QUERIES_PER_REINDEX = 4, 76
INITIAL_QUERY_COUNT = 50


class Store(Protocol):
    def add(self, ids: Ids, vectors: Vectors) -> None: ...
    def remove(self, ids: Ids) -> None: ...
    def search(self, query: Vectors) -> Ids: ...


class VidxStore:
    def __init__(self, vectors: Vectors) -> None:
        self.index = vidx.create(
            reset_scratch_path(), "buffer-merge", {"ivfpq.target_recall": 0.97}
        )
        self.index.add(vectors)

    def add(self, ids: Ids, vectors: Vectors) -> None:
        self.index.add(vectors, ids)

    def remove(self, ids: Ids) -> None:
        self.index.remove(ids)

    def search(self, query: Vectors) -> Ids:
        result_ids: Ids = self.index.search(query, K)[1]
        return result_ids


class SqliteVecStore:
    """Uses the exact scan, since the `rescore` index was slower wherever recall reached 0.95."""

    def __init__(self, vectors: Vectors) -> None:
        import sqlite_vec

        self.database = create_durable_database("sqlite-vec")
        self.database.enable_load_extension(True)
        sqlite_vec.load(self.database)
        self.database.executescript(
            "PRAGMA cache_size = -1000000; PRAGMA mmap_size = 2000000000;"
            f"CREATE VIRTUAL TABLE items USING vec0(vector float[{vectors.shape[1]}])"
        )
        self.add(np.arange(len(vectors)), vectors)

    def commit(self, statement: str, rows: list[tuple[object, ...]]) -> None:
        if len(rows) == 1:
            self.database.execute(statement, rows[0])
            return
        self.database.execute("BEGIN")
        self.database.executemany(statement, rows)
        self.database.execute("COMMIT")

    def add(self, ids: Ids, vectors: Vectors) -> None:
        rows: list[tuple[object, ...]] = list(
            zip(ids.tolist(), (row.data for row in vectors), strict=True)
        )
        self.commit("INSERT INTO items (rowid, vector) VALUES (?, ?)", rows)

    def remove(self, ids: Ids) -> None:
        self.commit("DELETE FROM items WHERE rowid = ?", [(item_id,) for item_id in ids.tolist()])

    def search(self, query: Vectors) -> Ids:
        statement = f"SELECT rowid FROM items WHERE vector MATCH ? AND k = {K}"
        return np.array(self.database.execute(statement, (query.data,)).fetchall()).ravel()


class LanceStore:
    """IVF_SQ was its fastest index at this recall, and `add` its fastest way to write."""

    def __init__(self, vectors: Vectors) -> None:
        os.environ["LANCEDB_LOG"] = os.environ["LANCE_LOG"] = "error"
        import lancedb
        from lancedb.index import BTree

        rows = self.create_arrow_table(np.arange(len(vectors)), vectors)
        self.table = lancedb.connect(reset_scratch_path("lancedb")).create_table("items", rows)
        self.rebuild_index()
        self.table.create_index("id", config=BTree())

    @staticmethod
    def create_arrow_table(ids: Ids, vectors: Vectors) -> object:
        import pyarrow as pa

        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        return pa.table({"id": ids, "vector": column})

    def add(self, ids: Ids, vectors: Vectors) -> None:
        self.table.add(self.create_arrow_table(ids, vectors))

    def remove(self, ids: Ids) -> None:
        self.table.delete(f"id IN ({', '.join(map(str, ids.tolist()))})")

    def search(self, query: Vectors) -> Ids:
        request = self.table.search(query).limit(K).nprobes(8).select(["id", "_distance"])
        result_ids: Ids = request.to_arrow()["id"].to_numpy()
        return result_ids

    def rebuild_index(self) -> None:
        """Each `optimize` adds a partial index, and those slow its queries."""
        from lancedb.index import IvfSq

        self.table.create_index("vector", config=IvfSq(num_partitions=256), replace=True)
        self.table.prewarm_index("vector_idx")

    def maintain(self, query_count: int) -> None:
        """This is not timed, since it could run in the background."""
        if query_count % QUERIES_PER_OPTIMIZE == 0:
            self.table.optimize()
        if query_count % QUERIES_PER_REINDEX == 0:
            self.rebuild_index()


def run_workload(
    vectors: Vectors, queries: Vectors, batch_size: int, round_count: int, rounds_per_query: int
) -> list[list[str]]:
    lance = LanceStore(vectors[:INITIAL_ROW_COUNT])
    stores: dict[str, Store] = {
        "vidx": VidxStore(vectors[:INITIAL_ROW_COUNT]),
        "sqlite-vec": SqliteVecStore(vectors[:INITIAL_ROW_COUNT]),
        "LanceDB": lance,
    }
    ids_to_remove = (
        np.random.default_rng(0)
        .permutation(INITIAL_ROW_COUNT)[: round_count * batch_size]
        .reshape(-1, batch_size)
    )
    ids_to_add = INITIAL_ROW_COUNT + np.arange(round_count * batch_size).reshape(-1, batch_size)
    is_live = np.arange(len(vectors)) < INITIAL_ROW_COUNT
    elapsed: dict[tuple[str, str], list[float]] = defaultdict(list)
    recalls: dict[str, list[float]] = defaultdict(list)

    def measure_call(
        key: tuple[str, str], function: Callable[..., object], *arguments: object
    ) -> object:
        start = time.perf_counter()
        result = function(*arguments)
        elapsed[key].append(time.perf_counter() - start)
        return result

    for name, store in stores.items():
        store.search(queries[-1])
        for query in queries[-INITIAL_QUERY_COUNT:]:
            measure_call((name, "Query before any churn"), store.search, query)

    for query_index, first in enumerate(range(0, round_count, rounds_per_query)):
        steps, query = slice(first, first + rounds_per_query), queries[query_index]
        is_live[ids_to_add[steps]], is_live[ids_to_remove[steps]] = True, False
        ground_truth = np.argpartition(np.where(is_live, -(vectors @ query), np.inf), K)[:K]
        for name, store in stores.items():
            os.sync()  # so that no store is charged for another's unsynced writes
            for added_ids, removed_ids in zip(ids_to_add[steps], ids_to_remove[steps], strict=True):
                measure_call((name, "Add"), store.add, added_ids, vectors[added_ids])
                measure_call((name, "Remove"), store.remove, removed_ids)
            result_ids = measure_call((name, "Query"), store.search, query)
            recalls[name].append(float(np.isin(ground_truth, np.asarray(result_ids)).mean()))
        lance.maintain(query_index + 1)

    lines = []
    for operation in ("Add", "Remove", "Query", "Query before any churn"):
        means = {name: float(np.mean(elapsed[name, operation])) for name in stores}
        medians = {name: float(np.median(elapsed[name, operation])) for name in stores}
        cells = [
            f"{format_microseconds(means[name])} ({format_microseconds(medians[name])})"
            for name in stores
        ]
        ratios = [f"{means[name] / means['vidx']:.1f}x" for name in list(stores)[1:]]
        lines.append([str(batch_size), operation, *cells, *ratios])
    recall_cells = [f"{np.mean(recalls[name]):.3f}" for name in stores]
    return [*lines, [str(batch_size), "Recall", *recall_cells, "", ""]]


def run_benchmark() -> str:
    """The vectors have unit length, so that every store can use its fastest metric, l2."""
    dataset = load_dataset("resnet")
    vectors, queries = (
        normalize_rows(np.random.default_rng(0).permutation(dataset.base)),
        normalize_rows(dataset.queries),
    )
    lines = [line for workload in WORKLOADS for line in run_workload(vectors, queries, *workload)]
    header = ["Rows", "", "vidx", "sqlite-vec", "LanceDB", "Over sqlite-vec", "Over LanceDB"]
    return format_markdown_table(header, lines)
