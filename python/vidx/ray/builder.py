"""Runs the batches of an add as Ray tasks. libvidx plans, validates and commits the batches."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import ray

import vidx

from .. import _core
from ._cluster import connect_to_cluster
from ._workers import capture_error, check_positive_integer, count_worker_slots, get_result

DEFAULT_BATCH_TIMEOUT = 1800


@lru_cache(maxsize=1)
def _open_template_index(path: bytes, threads: int) -> vidx.Index:
    if not os.path.isdir(path):
        raise vidx.Error(
            f"{os.uname().nodename} cannot access {os.fsdecode(path)}; "
            "the index must be on storage that every node mounts at the same path",
            "not_found",
        )
    return vidx.open(os.fsdecode(path), readonly=True, threads=threads)


def _build_batch(template_path: bytes, threads: int, batch: tuple[object, ...]) -> object:
    return capture_error(
        lambda: _core.build_batch(_open_template_index(template_path, threads)._handle, *batch)
    )


class _BuildJob:
    """Implements the callbacks of vidx_builder for one add."""

    def __init__(self, task: Any, threads: int, timeout: float) -> None:
        self._task, self._threads, self._timeout = task, threads, timeout
        self._batches: list[Any] = []
        self.pending_batches: list[Any] = []

    def submit_batch(self, template_path: bytes, batch: tuple[object, ...]) -> None:
        self._batches.append(self._task.remote(template_path, self._threads, batch))
        self.pending_batches.append(self._batches[-1])

    def wait_for_batch(self, batch_index: int) -> None:
        while self._batches[batch_index] in self.pending_batches:
            finished, self.pending_batches = ray.wait(self.pending_batches, timeout=self._timeout)
            if not finished:
                raise vidx.Error(
                    f"no batch finished in {self._timeout:g} seconds; the cluster may have no free "
                    "cores. Repeat the add to resume it",
                    "busy",
                )
        get_result(self._batches[batch_index], f"batch {batch_index}")


class Builder:
    """Distributes `Index.add(paths, builder=Builder())`, which writes the same files as locally.

    Args:
        threads: The number of cores for each task.
        retries: The maximum number of times that Ray reruns a task whose worker terminated.
        timeout: The add fails with "busy" if no task finishes for this many seconds.

    Raises:
        Error: "bad_config" if no node has `threads` cores.
    """

    def __init__(
        self, threads: int = 1, *, retries: int = 3, timeout: float = DEFAULT_BATCH_TIMEOUT
    ) -> None:
        self._threads, self._timeout = check_positive_integer("threads", threads), timeout
        connect_to_cluster()
        # A cluster with no cores may be about to autoscale.
        if count_worker_slots(1) and not count_worker_slots(self._threads):
            raise vidx.Error(f"no node has {threads} cores", "bad_config")
        self._task = ray.remote(num_cpus=self._threads, max_retries=retries)(_build_batch)

    @contextmanager
    def start_job(self) -> Iterator[object]:
        """Yields the callbacks for one add, and cancels its pending tasks on exit."""
        job = _BuildJob(self._task, self._threads, self._timeout)
        try:
            yield job
        finally:
            for reference in job.pending_batches:
                ray.cancel(reference)
