"""Worker capacity and error propagation, shared by `Builder` and `Searcher`."""

from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError

from .._errors import Error


def check_positive_integer(name: str, value: int) -> int:
    if not (hasattr(value, "__index__") and 1 <= value < 2**31):
        raise Error(f"{name} is {value!r}, expected an integer from 1 to 2^31-1", "bad_config")
    return int(value)


def count_worker_slots(threads: int) -> int:
    """Returns the number of workers with `threads` cores each that fit on the live nodes."""
    core_counts = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    return sum(int(core_count // threads) for core_count in core_counts)


def capture_error(function: Callable[[], object]) -> object:
    """Calls `function` on a worker, and returns its result or the `Error` that it raises.

    Ray logs every raised exception whose task result the driver does not fetch.
    """
    try:
        return function()
    except Error as error:
        return error


def get_result(reference: Any, description: str) -> Any:
    """Fetches a result of `capture_error`. Raises its `Error`, or "io_error" if Ray fails."""
    try:
        result = ray.get(reference)
    except RayError as error:
        raise Error(f"{description} is lost: {error}", "io_error") from error
    if isinstance(result, Error):
        raise Error(f"{description}: {result}", result.code)
    return result
