"""The Python package, from the build tree or as pip installed it."""

import os
import pickle
import signal
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import vidx
from support import assert_raises_error

VECTORS = np.random.default_rng(0).integers(0, 200, (300, 20)).astype(np.float32)


@pytest.fixture
def index():
    with vidx.create("a.vidx", threads=2) as new_index:
        assert new_index.add(VECTORS).tolist() == list(range(300))
        yield new_index


def test_search_agrees_with_numpy(index):
    queries = VECTORS[:7] + 0.5
    distances = ((queries[:, None].astype(np.float64) - VECTORS) ** 2).sum(2)
    scores, ids = index.search(queries)
    assert (ids == np.argsort(distances, kind="stable")[:, :10]).all()
    assert (scores == np.sort(distances)[:, :10]).all()
    assert index.search(queries[3], 4)[1].tolist() == ids[3, :4].tolist()
    assert index.search(queries, k=999)[1].shape == (7, 300)
    assert index.search(queries[:0])[1].shape == (0, 10)
    _, radius_ids = index.search(queries, radius=scores[0, 2])
    assert [len(row) for row in radius_ids] == (distances <= scores[0, 2]).sum(1).tolist()
    assert index.search(ids=[5], k=3)[1][0].tolist() == index.search(VECTORS[5], 4)[1][1:].tolist()


def copy_unaligned(vectors):
    return np.frombuffer(b"\0" + vectors.tobytes(), np.float32, offset=1).reshape(vectors.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        copy_unaligned,
        np.ndarray.tolist,
        lambda v: np.repeat(v, 2, axis=1)[:, ::2],
        *[
            lambda vectors, dtype=dtype: vectors.astype(dtype)
            for dtype in (">f4", "f8", "f2", "u1")
        ],
    ],
)
def test_any_array_gives_the_same_results(index, convert):
    converted = convert(VECTORS)
    other = vidx.create("b.vidx")
    other.add(converted)
    np.testing.assert_array_equal(other.search(converted), index.search(VECTORS))
    np.testing.assert_array_equal(converted, VECTORS)


def test_contiguous_float32_arrays_are_not_copied():
    vectors = np.ones((20_000, 100), np.float32)
    vectors.flags.writeable = False
    index = vidx.create("a.vidx", "flat")
    tracemalloc.start()
    index.add(vectors)
    index.search(vectors, 1, allow=[0])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < vectors.nbytes / 4


def test_filters_and_groups(index):
    allow = index.filter({7, 250, 9999})
    assert sorted(index.search(VECTORS[0], allow=allow)[1]) == [7, 250]
    index.remove(7)
    index.add(VECTORS[:1], ids=[9999], group="late")
    assert index.search(VECTORS[0], allow=allow)[1].tolist() == [9999, 250]
    assert index.search(VECTORS[0], group="late")[1].tolist() == [9999]
    assert index.search(VECTORS[:2], allow=[])[1].shape == (2, 0)
    with assert_raises_error("bad_input", "mask"):
        index.search(VECTORS[0], allow=np.ones(300, bool))


def test_names_stored_vectors_and_maintenance():
    Path("a.ini").write_text("[index]\nmetric = cosine\n")
    index = vidx.create("a.vidx", config="a.ini")
    index.add(VECTORS[:3], ids=[2**63 - 1, 5, 6], names=["é", "b\n", "c"])
    with assert_raises_error("exists"):
        index.add(VECTORS[3], names=["c"], ids=[8])
    index.add(VECTORS[3], ids=[6], replace=True)
    assert index.remove([5, 5, 77]) == 1
    index.compact()
    index.rebuild("flat")
    index.verify()
    index.close()
    with assert_raises_error("bad_config", "closed"):
        len(index)
    index = vidx.open("a.vidx", readonly=True)
    assert (len(index), index.info()["backend"], index.info()["metric"]) == (2, "flat/1", "cosine")
    assert index.ids(["c", "é"]).tolist() == [6, 2**63 - 1]
    assert index.names([[6, 5]]) == [["c", None]]
    assert (index.get([6, 2**63 - 1]) == VECTORS[[3, 0]]).all()
    assert index.search(VECTORS[3], 1, settings={"flat.block_rows": 3})[1] == [6]
    with assert_raises_error("bad_config", "reading only"):
        index.remove([6])


def test_removal_by_name_and_by_group():
    index = vidx.create("a.vidx", "flat")
    index.rebuild("buffer-merge")  # before the first add
    index.add(VECTORS[:3], names=["a", "b", "c"])
    index.add(VECTORS[3:6], group="g")
    assert (index.info()["backend"], index.info()["tail"]) == ("buffer-merge/1", 6)
    assert (index.remove(names="b"), index.remove(names=["b", "c", "d"])) == (1, 1)
    assert (index.remove(names=[]), index.remove([]), index.remove(group="h")) == (0, 0, 0)
    assert index.remove(group="g") == 3
    assert index.search(VECTORS[4])[1].tolist() == [0]
    with assert_raises_error("bad_config", "one of"):
        index.remove([0], group="g")


def test_rebuild_overrides_the_creation_settings():
    index = vidx.create("a.vidx", settings={"index.metric": "cosine"})
    index.rebuild(settings={"index.metric": "ip"})
    index.add(VECTORS)
    assert index.info()["metric"] == "ip"


def test_compact_erases_removed_vectors_while_handles_are_open():
    index, reader = vidx.create("a.vidx", "buffer-merge"), vidx.open("a.vidx", readonly=True)
    for row in VECTORS[:50]:
        index.add(row)
        assert len(reader.search(row, 1)[1]) == 1
    index.remove(range(1, 50))
    index.compact()
    stored = b"".join(path.read_bytes() for path in Path("a.vidx").rglob("*") if path.is_file())
    assert [row.tobytes() in stored for row in VECTORS[:50]] == [True] + [False] * 49
    assert len(reader) == 1


def test_bad_input_changes_nothing(index):
    invalid_vectors = VECTORS.astype(np.float64)
    invalid_vectors[211, 3] = 1e300
    for arguments, expected_message in [
        ([invalid_vectors], "row 211"),
        ([VECTORS[:, :5]], "dimension 5"),
        ([np.stack([VECTORS, VECTORS])], "shape"),
        ([VECTORS + 1j], "complex"),
        ([[[1, 2], [3]]], "row 1 has 1 values"),
        ([VECTORS[:2], [1000]], "1 ids for 2"),
        ([VECTORS[:2], []], "0 ids for 2"),
        ([VECTORS[0], [-1]], "2^63"),
        ([VECTORS[0], [2**63]], "2^63"),
        ([VECTORS[0], [1000.5]], "integers"),
        ([VECTORS[0], None, ["a\0b"]], "NUL"),
    ]:
        with assert_raises_error("bad_input", expected_message):
            index.add(*arguments)
    with assert_raises_error("bad_config", "k"):
        index.search(VECTORS, k=0)
    with assert_raises_error("bad_config", "rebuild"):
        index.search(VECTORS, settings={"index.metric": "ip"})
    with assert_raises_error("not_found"):
        index.get([300])
    with assert_raises_error("exists"):
        vidx.create("a.vidx")
    assert len(index) == 300
    assert pickle.loads(pickle.dumps(vidx.Error("why", "limit"))).code == "limit"


def test_paths_of_feature_sets():
    descriptors = np.random.default_rng(0).integers(0, 256, (30, 32), dtype=np.uint8)
    Path("sets").mkdir()
    for name, rows in [("a", descriptors[:20]), ("b", descriptors[10:]), ("c", descriptors[:0])]:
        np.save(f"sets/{name}.npy", rows)
    index = vidx.create("a.vidx", "orb-lsh/1")
    assert index.add(Path("sets")).tolist() == [0, 1, 2]
    scores, ids = index.search(["sets/b.npy", "sets/c.npy"])
    assert [index.names(row) for row in ids] == [["b.npy", "a.npy"], []]
    assert scores[0].tolist() == [1, 0.5]
    assert (index.get([1, 2])[0] == descriptors[10:]).all()


def test_ctrl_c_cancels_a_search_that_has_released_the_gil():
    vectors = np.ones((200_000, 64), np.float32)
    index = vidx.create("a.vidx", "flat")
    index.add(vectors)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    # The search would take minutes, and the timer's thread can run only if the GIL is free.
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        index.search(vectors, 1)
    assert index.search(vectors[0], 1)[1] == [0]


def test_handle_rejects_a_different_index_at_its_path(index):
    with vidx.create("new.vidx") as other:
        other.add(VECTORS[:9] + 1)
    os.rename("a.vidx", "old.vidx")
    os.rename("new.vidx", "a.vidx")
    for call in (index.compact, lambda: index.add(VECTORS), lambda: index.search(VECTORS)):
        with assert_raises_error("not_found", "replaced"):
            call()
    index.close()
    for path, expected_count in [("a.vidx", 9), ("old.vidx", 300)]:
        with vidx.open(path) as reopened:
            reopened.verify()
            assert len(reopened) == expected_count


def test_one_item_cannot_replace_two():
    index = vidx.create("a.vidx")
    index.add(VECTORS[:2], names=["a", "b"])
    with assert_raises_error("exists", "both"):
        index.add(VECTORS[2], ids=[0], names=["b"], replace=True)


@pytest.mark.parametrize("k", [None, 1, 128, 129, 500])
def test_one_float32_vector_gives_the_row_of_a_batch(create_index, k):
    rows = np.random.default_rng(0).standard_normal((200, 6)).astype(np.float32)
    index = create_index("flat", rows)
    expected = index.search(rows[:2], k)
    strided = rows[0].repeat(2)[::2]
    for query, row in [(rows[0], 0), (strided, 0), (rows[:1], slice(1))]:
        for actual, batch in zip(index.search(query, k), expected, strict=True):
            assert actual.dtype == batch.dtype
            assert np.array_equal(actual, batch[row])
