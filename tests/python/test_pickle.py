"""Pickling and copying indexes and filters."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import vidx
from support import assert_raises_error, generate_rows

VECTORS = generate_rows(20)
parametrize_copy_functions = pytest.mark.parametrize(
    "make_copy", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)


@parametrize_copy_functions
def test_copy_is_another_handle_to_the_same_index(make_copy, monkeypatch):
    index = vidx.create("a.vidx", settings={"index.metric": "ip"})
    monkeypatch.chdir("a.vidx")
    with make_copy(index) as other:
        other.add(VECTORS)
    assert (len(index), index.info()["metric"]) == (20, "ip")
    index.rebuild("flat", {"index.metric": "l2"})
    assert make_copy(index).search(VECTORS[3], k=1)[1].tolist() == [3]
    index.close()
    with assert_raises_error("bad_config", "closed"):
        make_copy(index)


@parametrize_copy_functions
def test_copy_preserves_open_options(make_copy, monkeypatch):
    vidx.create("a.vidx", "flat").add(VECTORS)
    Path("query.ini").write_text("[index]\nlock_timeout = 5\n")
    config_path, settings = Path("query.ini").absolute(), {"index.maintenance": "manual"}
    index = vidx.open(Path("a.vidx"), True, settings=settings, config="query.ini", threads=3)
    settings.clear()
    monkeypatch.chdir("/")
    configs, create_config = [], vidx.create_config
    monkeypatch.setattr(
        vidx, "create_config", lambda *args: configs.append(args) or create_config(*args)
    )
    other = make_copy(make_copy(index))
    assert configs[-1] == ({"index.maintenance": "manual"}, str(config_path), None, 3)
    with assert_raises_error("bad_config", "reading only"):
        other.add(VECTORS)


@parametrize_copy_functions
def test_filter_keeps_its_own_ids(create_index, make_copy):
    index, ids = create_index("flat", VECTORS), np.array([4, 9])
    allowed = index.filter(ids)
    ids[0] = 5
    assert index.search(VECTORS[4], allow=make_copy(allowed))[1].tolist() == [4, 9]
    assert index.search(VECTORS[4], allow=make_copy(index.filter([])))[1].tolist() == []


def test_spawned_pool(create_index):
    index = create_index("flat", VECTORS)
    search = partial(index.search, k=1, allow=index.filter(range(10)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [ids.item() for _, ids in pool.map(search, VECTORS[:3])] == [0, 1, 2]
        with assert_raises_error("bad_input", "dimension"):
            pool.submit(search, VECTORS[0, :3]).result()
