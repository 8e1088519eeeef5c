"""Columns of vectors, extra axes, and ids that are not integer arrays."""

import uuid

import numpy as np
import pytest
from support import assert_raises_error, generate_rows

VECTORS = generate_rows(6)


def make_column(rows):
    column = np.empty(len(rows), object)
    for index, row in enumerate(rows):
        column[index] = row
    return column


@pytest.mark.parametrize(
    "vectors",
    [
        make_column(VECTORS),
        make_column(VECTORS.tolist()),
        make_column(VECTORS[:, None]),
        make_column(VECTORS)[:, None],
        VECTORS.astype(object),
        dict(enumerate(VECTORS)).values(),
        VECTORS[:, None],
        VECTORS[None],
        VECTORS[:, :, None, None].astype("f8"),
        list(VECTORS[:, None]),
    ],
)
def test_rows_are_read(create_index, vectors):
    index = create_index("flat")
    assert np.array_equal(index.get(index.add(vectors)), VECTORS)
    assert index.search(vectors, k=1)[1].tolist() == [[row] for row in range(6)]


def test_one_query_with_extra_axes_gives_one_row(create_index):
    assert create_index("flat", VECTORS).search(VECTORS[None, None, 4], k=1)[1].tolist() == [[4]]


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        (None, "row 4 is null"),
        (float("nan"), "row 4 is null"),
        ([1, 2], "row 4 has 2 values"),
        ([None] * 8, "row 4 has a null value"),
        ("[0.1, 0.2]", "row 4 is the string"),
    ],
)
def test_error_names_the_invalid_row(create_index, row, expected_message):
    with assert_raises_error("bad_input", expected_message):
        create_index("flat").add(make_column([*VECTORS[:4], row, VECTORS[5]]))


@pytest.mark.parametrize(
    "ids", [["a", "b"], np.array(["1", "2"], object), np.array([b"a"]), "ab", [uuid.UUID(int=1)]]
)
def test_error_for_string_ids_suggests_names(create_index, ids):
    index = create_index("flat", VECTORS)
    for call in [lambda ids: index.add(VECTORS[:2], ids), index.get, index.remove, index.filter]:
        with assert_raises_error("bad_input", "names="):
            call(ids)


def test_object_array_of_integer_ids(create_index):
    assert create_index("flat").add(VECTORS[:2], np.array([2**62 + 1, 5], object)).tolist() == [
        2**62 + 1,
        5,
    ]
