"""Timing, result checks and table formatting."""

import os
import re
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import vidx
from data import CACHE_DIRECTORY, Dataset, Vectors
from numpy.typing import NDArray

BUILD_DIRECTORY = Path(os.environ["VIDX_BUILD"])
VIDX_EXECUTABLE = BUILD_DIRECTORY / "cli/vidx"
ROUND_COUNT = 3

Ids = NDArray[np.int64]
Search = Callable[[Vectors, int], Ids]


def measure_seconds(
    function: Callable[..., object],
    *arguments: object,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    start = clock()
    function(*arguments)
    return clock() - start


def run_command(*argv: object) -> str:
    return subprocess.run(
        [str(argument) for argument in argv], check=True, capture_output=True, text=True
    ).stdout


def measure_command_seconds(*arguments: object) -> float:
    """Returns the wall-clock time of the vidx command with `arguments`."""
    return measure_seconds(run_command, VIDX_EXECUTABLE, *arguments)


def measure_peak_heap(*argv: object) -> float:
    """Runs the command `argv`, and returns its peak anonymous memory (RssAnon) in MB."""
    peak = 0
    with subprocess.Popen([str(argument) for argument in argv], stdout=subprocess.DEVNULL) as child:
        while True:
            with open(f"/proc/{child.pid}/status") as status:
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status.read()))])
            try:
                if child.wait(0.005):
                    raise SystemExit(f"{argv} exited with status {child.returncode}, expected 0")
                return peak / 1000
            except subprocess.TimeoutExpired:
                pass


def get_directory_size(directory: Path) -> int:
    return sum(file.stat().st_size for file in directory.rglob("*") if file.is_file())


def reset_scratch_path(name: str = "index") -> Path:
    """Deletes the scratch file or directory `name`, if it exists, and returns its path."""
    path = CACHE_DIRECTORY / "scratch" / name
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)
    path.parent.mkdir(exist_ok=True)
    return path


def create_durable_database(name: str) -> sqlite3.Connection:
    """Creates an empty SQLite database whose commits are as durable as vidx's."""
    directory = reset_scratch_path(name)
    directory.mkdir()
    database = sqlite3.connect(directory / "items.db", isolation_level=None)
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return database


def build_index(
    dataset: Dataset,
    backend: str | None = None,
    threads: int = 2,
    settings: Mapping[str, object] | None = None,
) -> Path:
    path = reset_scratch_path()
    with vidx.create(
        path, backend, {"index.metric": dataset.metric, **(settings or {})}, threads=threads
    ) as index:
        index.add(dataset.base)
    return path


def open_search(path: Path, threads: int, settings: Mapping[str, object] | None = None) -> Search:
    index = vidx.open(path, readonly=True, threads=threads, settings=settings)
    return lambda queries, k: index.search(queries, k)[1]


def search_one_by_one(search: Callable[[Vectors, int], object], queries: Vectors, k: int) -> None:
    for row in range(len(queries)):
        search(queries[row : row + 1], k)


def benchmark_interleaved(
    searches: Mapping[str, Search], queries: Vectors, k: int, single_query_count: int
) -> dict[str, float]:
    """Returns the seconds per query of each of `searches`, which run in interleaved rounds.

    A round runs `single_query_count` new queries one by one, or all `queries` as a batch if that is
    0. A baseline that takes over twice the best baseline's time is skipped after the first
    round. A pause before each measurement lets the previous search's threads stop spinning.
    """
    times: dict[str, list[float]] = {name: [] for name in searches}
    for round_index in range(ROUND_COUNT):
        best_baseline = min(sum(elapsed[:1]) for name, elapsed in times.items() if name != "vidx")
        for name, search in searches.items():
            if round_index and name != "vidx" and times[name][0] > 2 * best_baseline:
                continue
            time.sleep(0.12)
            if single_query_count:
                round_queries = np.roll(queries, -round_index * single_query_count, axis=0)[
                    :single_query_count
                ]
                times[name].append(
                    measure_seconds(search_one_by_one, search, round_queries, k)
                    / single_query_count
                )
            else:
                times[name].append(measure_seconds(search, queries, k) / len(queries))
    return {
        name: float(np.mean(elapsed) if single_query_count else min(elapsed))
        for name, elapsed in times.items()
    }


class Oracle:
    """The exact costs of the first `query_count` queries, computed by NumPy in float64."""

    def __init__(self, dataset: Dataset, query_count: int = 100) -> None:
        self.queries = dataset.queries[:query_count]
        base, queries = dataset.base.astype(np.float64), self.queries.astype(np.float64)
        if dataset.metric == "cosine":
            base /= np.linalg.norm(base, axis=1, keepdims=True)
            queries /= np.linalg.norm(queries, axis=1, keepdims=True)
        self.costs = -(queries @ base.T)
        if dataset.metric == "l2":
            self.costs += np.einsum("ij,ij->i", base, base) / 2
        self.sorted_costs = np.sort(np.partition(self.costs, 100)[:, :100])
        self.scale = np.abs(self.sorted_costs).max()

    def compute_recall(self, ids: Ids) -> float:
        """Returns the fraction of `ids` whose cost is at most the exact k-th cost."""
        limits = self.sorted_costs[:, ids.shape[1] - 1, None]
        return float((np.take_along_axis(self.costs, ids, 1) <= limits).mean())

    def check_results(self, name: str, search: Search, k: int) -> None:
        """Exits unless `search` is exact: in float64 for vidx, and in float32 for a baseline."""
        ids = search(self.queries, k)
        costs = np.take_along_axis(self.costs, ids, 1)
        error = np.abs(costs - self.sorted_costs[:, :k]).max() / self.scale
        are_distinct = all(len(set(row)) == k for row in ids.tolist())
        tolerance = 1e-13 if name == "vidx" else 1e-4
        if not are_distinct or error > tolerance:
            raise SystemExit(
                f"{name} is not exact at k = {k}: relative error is {error}, expected at most "
                f"{tolerance}; ids are distinct: {are_distinct}"
            )


def format_microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def format_milliseconds(seconds: float) -> str:
    value = seconds * 1e3
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_speedup(
    vidx_seconds: float,
    baseline_seconds: float,
    format_time: Callable[[float], str] = format_microseconds,
) -> str:
    speedup = baseline_seconds / vidx_seconds
    return f"**{speedup:.1f}x** {format_time(vidx_seconds)} / {format_time(baseline_seconds)}"


def format_markdown_table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    names = list(header)
    lines = [names, ["---"] * len(names), *([str(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
