"""Searches one snapshot of an index through Ray actors."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from ray.exceptions import RayError

import vidx

from .. import _core
from .._convert import (
    ID_DTYPE,
    Ids,
    Inputs,
    Settings,
    convert_id_list,
    convert_id_set,
    convert_inputs,
)
from ._cluster import connect_to_cluster
from ._workers import capture_error, check_positive_integer, count_worker_slots, get_result

_MAX_TASK_RETRIES = 3
DEFAULT_PAIRS_K = 15  # as in `vidx pairs`
_MAX_QUERIES_PER_CALL = 512


class _ShardActor:
    def __init__(self, path: str, threads: int) -> None:
        self._path, self._threads = path, threads

    @cached_property
    def _index(self) -> vidx.Index:
        """Opened by the first search, so that an error propagates to its caller."""
        return vidx.open(self._path, readonly=True, threads=self._threads)

    def search(self, arguments: dict[str, Any]) -> object:
        return capture_error(lambda: self._index.search(**arguments))

    @ray.method(concurrency_group="health")
    def ping(self) -> None:
        """A health check, which runs concurrently with a search."""


class _ActorPool:
    """One actor for each of `paths`. Ray restarts a terminated actor and retries its calls."""

    def __init__(self, paths: Sequence[bytes], threads: int, timeout: float) -> None:
        actor_class: Any = ray.remote(
            num_cpus=threads,
            max_restarts=-1,
            max_task_retries=_MAX_TASK_RETRIES,
            concurrency_groups={"health": 1},
        )(_ShardActor)
        self.handles = [actor_class.remote(os.fsdecode(path), threads) for path in paths]
        self._timeout = timeout

    def run_searches(self, requests: Iterable[object]) -> list[tuple[Any, Any]]:
        """Assigns `requests` to actors round-robin. Returns all the results, or raises."""
        actor_count = len(self.handles)
        references = [
            self.handles[i % actor_count].search.remote(request)
            for i, request in enumerate(requests)
        ]
        return [
            self._wait_for_result(reference, i % actor_count)
            for i, reference in enumerate(references)
        ]

    def _wait_for_result(self, reference: Any, actor_index: int) -> Any:
        """Waits without a time limit while the actor responds to `ping` within the timeout."""
        while not ray.wait([reference], timeout=min(self._timeout, 1))[0]:
            try:
                ray.get(self.handles[actor_index].ping.remote(), timeout=self._timeout)
            except RayError as error:
                raise vidx.Error(
                    f"shard {actor_index} is lost: "
                    f"no node has run it within {self._timeout:g} seconds",
                    "io_error",
                ) from error
        return get_result(reference, f"shard {actor_index}")

    def close(self) -> None:
        for handle in self.handles:
            ray.kill(handle)
        self.handles = []


def _make_serializable(queries: Inputs) -> Any:
    """Returns `queries` as an array or as absolute paths, for use in another process."""
    vectors, _, _, paths = convert_inputs(queries)
    return (
        vectors
        if paths is None
        else [os.path.join(os.getcwd(), os.fsdecode(path)) for path in paths]
    )


def _merge_results(results: Sequence[tuple[Any, Any]], k: int | None, sign: int) -> tuple[Any, Any]:
    """Merges the shards' top-k results, ordered by `sign` * score and then by ascending id."""
    scores, ids = zip(*results, strict=True)
    if any(isinstance(shard_ids, list) for shard_ids in ids):
        rows = [
            _merge_results(
                [(shard_scores[row], shard_ids[row]) for shard_scores, shard_ids in results],
                k,
                sign,
            )
            for row in range(len(ids[0]))
        ]
        return [row[0] for row in rows], [row[1] for row in rows]
    all_scores, all_ids = np.concatenate(scores, -1), np.concatenate(ids, -1)
    order = np.lexsort((all_ids, sign * all_scores))[..., :k]
    return np.take_along_axis(all_scores, order, -1), np.take_along_axis(all_ids, order, -1)


class Searcher:
    """Searches a snapshot of `index` on Ray actors, which run until `close`.

    Args:
        index: A writable index. Later writes do not affect the searcher.
        actors: The maximum number of actors, among which the segments are partitioned. By default,
            as many as fit on the cluster.
        threads: The number of cores for each actor.
        timeout: A search raises "io_error" if an actor is unavailable for this many seconds.
        whole: Gives each actor the entire index and partitions the queries instead. This is always
            the case for `orb-lsh`.
    """

    def __init__(
        self,
        index: vidx.Index,
        actors: int | None = None,
        *,
        threads: int = 1,
        timeout: float = 60,
        whole: bool = False,
    ) -> None:
        threads = check_positive_integer("threads", threads)
        connect_to_cluster()
        actor_count = (
            max(1, count_worker_slots(threads))
            if actors is None
            else check_positive_integer("actors", actors)
        )
        self._shards_handle, paths = _core.split_index(index._handle, 1 if whole else actor_count)
        self._first_shard = vidx.open(os.fsdecode(paths[0]), readonly=True)
        metric = self._first_shard.info().get("index.metric")
        self._sign = 1 if metric == "l2" else -1
        self._is_replicated = whole or metric == "evidence"
        self._actors = _ActorPool(
            paths * actor_count if self._is_replicated else paths, threads, timeout
        )

    def search(
        self,
        queries: Inputs | None = None,
        k: int | None = None,
        *,
        text: str | Iterable[str] | None = None,
        ids: Ids | None = None,
        radius: float | None = None,
        group: str | None = None,
        allow: Ids | None = None,
        settings: Settings | None = None,
    ) -> tuple[Any, Any]:
        """Like `Index.search`, but `allow` must be ids, and `ids` requires `whole=True`."""
        if not self._actors.handles:
            raise vidx.Error("the searcher is closed", "bad_config")
        if ids is not None and not self._is_replicated:
            raise vidx.Error("queries by id need a Searcher with whole=True", "bad_config")
        if isinstance(allow, vidx.Filter):
            raise vidx.Error("allow is a Filter, expected the allowed ids", "bad_config")
        query_arguments: dict[str, Any] = {
            "queries": None if queries is None else _make_serializable(queries),
            "text": text if text is None or isinstance(text, str) else list(text),
            "ids": None if ids is None else convert_id_list(ids, "ids"),
        }
        allowed = None if allow is None else convert_id_set(allow, "allow", accept_column=False)
        options = {"k": k, "radius": radius, "group": group, "allow": allowed, "settings": settings}
        if self._is_replicated:
            return self._search_replicas(query_arguments, options)
        results = self._actors.run_searches(
            [ray.put(query_arguments | options)] * len(self._actors.handles)
        )
        return _merge_results(
            results, k or (vidx._DEFAULT_K if radius is None else None), self._sign
        )

    def _search_replicas(
        self, query_arguments: dict[str, Any], options: dict[str, Any]
    ) -> tuple[Any, Any]:
        key, rows = next(
            ((key, rows) for key, rows in query_arguments.items() if rows is not None), ("", "")
        )
        is_one_vector = key == "queries" and getattr(rows, "ndim", 0) == 1
        if isinstance(rows, str) or is_one_vector or not len(rows):
            return self._actors.run_searches([query_arguments | options])[0]
        batch_size = min(_MAX_QUERIES_PER_CALL, -(-len(rows) // len(self._actors.handles)))
        results = self._actors.run_searches(
            query_arguments | options | {key: rows[first : first + batch_size]}
            for first in range(0, len(rows), batch_size)
        )
        scores, ids = zip(*results, strict=True)
        if isinstance(ids[0], list):
            return list(chain(*scores)), list(chain(*ids))
        return np.concatenate(scores), np.concatenate(ids)

    def close(self) -> None:
        """Stops the actors, and releases the snapshot's files."""
        self._actors.close()
        self._first_shard.close()
        self._shards_handle = None

    def __enter__(self) -> Searcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def pairs(
    index: vidx.Index,
    k: int = DEFAULT_PAIRS_K,
    *,
    actors: int | None = None,
    threads: int = 1,
    timeout: float = 60,
) -> NDArray[np.int64]:
    """Pairs each item of `index` with its `k` best neighbors, like `vidx pairs`.

    `actors`, `threads` and `timeout` are as for `Searcher`. Returns an array of shape (N, 2) with
    the distinct id pairs, sorted. A photo whose file is missing is skipped with a `Notice`.
    """
    with Searcher(index, actors, threads=threads, timeout=timeout, whole=True) as searcher:
        missing_ids = index.list_missing()
        for name in index.names(missing_ids):
            warnings.warn(f"skipped {name}: the file is missing", vidx.Notice, stacklevel=2)
        item_ids = np.setdiff1d(searcher._first_shard.ids(), missing_ids)
        _, neighbor_ids = searcher.search(
            ids=item_ids, k=k, allow=item_ids if len(missing_ids) else None
        )
    id_pairs = np.column_stack(
        [
            np.repeat(item_ids, np.array([len(row) for row in neighbor_ids], ID_DTYPE)),
            np.concatenate([np.empty(0, ID_DTYPE), *neighbor_ids]),
        ]
    )
    return np.unique(np.sort(id_pairs, axis=1), axis=0)
