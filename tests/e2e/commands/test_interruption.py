"""Ctrl-C before and after a write's commit. test-variant sends the signal as it builds."""

import importlib
import signal
import warnings

import numpy as np
import pytest
from support import BUILD_DIRECTORY, IS_SANITIZED, get_info, run_vidx

BEHAVIORS = ["interrupt", "interrupt-and-wait"]
ROW = np.ones((1, 5), np.float32)


@pytest.fixture(autouse=True)
def restore_sigint_handler():
    """A background job ignores SIGINT, and its children would inherit that."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def package(monkeypatch):
    if IS_SANITIZED or not any(BUILD_DIRECTORY.glob("python/vidx/_core*.so")):
        pytest.skip("the Python package is not built, or cannot be loaded")
    monkeypatch.syspath_prepend(BUILD_DIRECTORY / "python")
    return importlib.import_module("vidx")


def create_index_before_merge(package, behavior):
    """Creates v with two segments, so that the next add causes a merge."""
    index = package.create("v", "test-variant", {"test-variant.behavior": behavior}, threads=1)
    for _ in range(2):
        index.add(ROW)
    return index


@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_the_command_succeeds_if_only_merging_is_cancelled(base_vectors, behavior):
    options = f"-b test-variant -s test-variant.behavior={behavior} --threads 1"
    for name in "abc":
        np.save(f"{name}.npy", ROW)
    messages = run_vidx(f"add v a.npy b.npy c.npy {options}").stderr
    assert "Added 3 items" in messages
    assert "the merge after it was cancelled" in messages
    run_vidx("add other base.npy -b test-variant")
    messages = run_vidx(f"remove other {' '.join(map(str, range(45)))} {options}").stderr
    assert "Removed 45 items" in messages
    assert "the merge after it was cancelled" in messages
    assert (get_info("v")["items"], get_info("other")["items"]) == ("3", "5")


@pytest.mark.parametrize("command", ["add v q.npy", "rebuild v"])
def test_the_command_ends_by_the_signal_before_the_commit(base_vectors, command):
    run_vidx("add v base.npy -b test-variant")
    run_vidx(f"{command} -s test-variant.behavior=interrupt-and-wait --threads 1", -signal.SIGINT)
    assert get_info("v")["items"] == "50"


@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_python_returns_the_result_if_only_merging_is_cancelled(package, base_vectors, behavior):
    index = create_index_before_merge(package, behavior)
    run_vidx("add other base.npy -b test-variant")
    other = package.open("other", settings={"test-variant.behavior": behavior}, threads=1)
    try:
        with pytest.warns(package.Notice, match="cancelled"):
            assert index.add(ROW).tolist() == [2]
        with pytest.warns(package.Notice, match="cancelled"):
            assert other.remove(range(45)) == 45
    except KeyboardInterrupt:
        pytest.fail("KeyboardInterrupt was raised after the commit")
    assert (len(index), len(other)) == (3, 5)


def test_a_warning_raised_as_an_error_has_the_ids(package):
    index = create_index_before_merge(package, "interrupt-and-wait")
    with warnings.catch_warnings(), pytest.raises((package.Notice, KeyboardInterrupt)) as caught:
        warnings.simplefilter("error")
        index.add(ROW)
    assert caught.value.ids.tolist() == [2]


def test_another_handlers_exception_has_the_ids(package):
    def raise_timeout(*_):
        raise TimeoutError

    index = create_index_before_merge(package, "interrupt-and-wait")
    signal.signal(signal.SIGINT, raise_timeout)
    with pytest.raises(TimeoutError) as caught:
        index.add(ROW)
    assert caught.value.ids.tolist() == [2]


def test_an_interrupted_add_has_only_the_committed_ids(package):
    index = create_index_before_merge(package, "interrupt-and-wait")
    rows = np.ones((1027, 5), np.float32)
    with pytest.raises(KeyboardInterrupt) as caught:
        index.add(rows)
    assert not hasattr(caught.value, "ids")
    np.save("rows.npy", rows)
    with pytest.raises(KeyboardInterrupt) as caught:
        index.add("rows.npy")
    assert caught.value.ids.tolist() == index.ids().tolist()[2:] == list(range(2, 1026))
