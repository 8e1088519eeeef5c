"""These tests also run against an installed package, so nothing here needs the build tree."""

import os
import signal
import traceback
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import vidx


@contextmanager
def assert_raises_error(expected_code, expected_message=""):
    with pytest.raises(vidx.Error) as exception_info:
        yield
    assert exception_info.value.code == expected_code, exception_info.value.code
    assert expected_message in str(exception_info.value), exception_info.value


def generate_rows(count, dimension=8, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dimension)).astype(np.float32)


def read_items(index):
    """Returns {id: (name, vector bytes)}."""
    ids = index.ids()
    values = zip(index.names(ids), map(bytes, index.get(ids)), strict=True)
    return dict(zip(ids.tolist(), values, strict=True))


def list_assets(path):
    return sorted(Path(path).glob("assets/*/*"))


def start_child(function):
    """Forks a child that exits with 0 if `function` returns, or else 1. Returns its pid."""
    child_pid = os.fork()
    if not child_pid:
        status = 1
        try:
            function()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    return child_pid


def call_in_child(function):
    """Runs `function` in a child that exits without closing anything, like a killed process."""
    assert os.waitpid(start_child(function), 0)[1] == 0


@contextmanager
def run_in_child(function):
    """`function` must still be running at the end of the block, which kills it."""
    child_pid = start_child(function)
    try:
        yield child_pid
    finally:
        os.kill(child_pid, signal.SIGKILL)
        status = os.waitpid(child_pid, 0)[1]
    assert os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGKILL
