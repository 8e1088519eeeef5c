"""Id arguments that must not be flattened, or read as ids when they are masks."""

import numpy as np
import pytest
from support import assert_raises_error

VECTORS = np.arange(12, dtype=np.float32).reshape(6, 2)
MASK = np.array([0, 0, 1, 0, 1, 1])


@pytest.fixture
def index(create_index):
    return create_index("flat", VECTORS)


@pytest.mark.parametrize("ids", [[[0, 1], [2, 3]], [(0, 3)], np.arange(4).reshape(2, 1, 2)])
def test_nested_ids_are_rejected(index, ids):
    with assert_raises_error("bad_input", "allow has shape"):
        index.search(VECTORS[:2], allow=ids)
    with assert_raises_error("bad_input", "ids has shape"):
        index.search(ids=ids)
    with assert_raises_error("bad_input", "ids has shape"):
        index.remove(ids)
    with assert_raises_error("bad_input", "ids has shape"):
        index.add(VECTORS[: np.size(ids)], ids, replace=True)
    assert np.array_equal(index.get(index.ids()), VECTORS)


def test_ragged_ids_are_rejected(index):
    with assert_raises_error("bad_input", "rectangular"):
        index.search(VECTORS[:2], allow=[[0, 1], [2]])


def test_a_column_is_a_list_except_as_a_filter(index):
    with assert_raises_error("bad_input", "allow has shape"):
        index.search(VECTORS[:2], allow=[[2], [3]])
    assert index.remove(np.argwhere(MASK)) == 3
    assert index.ids().tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    "mask",
    [
        *[MASK.astype(dtype) for dtype in ["u1", "i1", "i2", "u4", "i8"]],
        MASK.tolist(),
        MASK.astype("u1").tobytes(),
        MASK.astype("u1") * 255,
        np.array([0, 1], "u1"),
        np.ma.array(np.arange(6), mask=MASK),
    ],
)
def test_masks_are_rejected(index, mask):
    with assert_raises_error("bad_input", "mask"):
        index.search(VECTORS[0], allow=mask)
    with assert_raises_error("bad_input", "mask"):
        index.remove(mask)
    assert len(index) == 6


@pytest.mark.parametrize("ids", [[0], [1, 0], [0, 1, 1, 2], np.array([0, 5], "u1"), np.uint8(1)])
def test_small_ids_are_not_masks(index, ids):
    assert sorted(index.search(VECTORS[0], allow=ids)[1]) == np.unique(ids).tolist()
