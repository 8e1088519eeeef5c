"""Vector input from pandas, Arrow, Polars, PyTorch, ml_dtypes, safetensors and current h5py."""

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors.torch
import torch
import vidx

# Small integers, which every element type represents exactly.
VECTORS = np.random.default_rng(0).integers(-8, 8, (6, 4)).astype(np.float32)
ROWS = VECTORS.tolist()
PADDED = [[9.0], *ROWS, None]
FIXED_LIST = pa.list_(pa.float32(), 4)
TENSOR = torch.tensor(ROWS, dtype=torch.bfloat16, requires_grad=True)

COLUMN_TYPES = {
    "pandas": pd.Series,
    "pandas-arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
    "pandas-frame": lambda rows: pd.DataFrame({"embedding": rows}),
    "arrow": pa.array,
    "arrow-large": lambda rows: pa.array(rows, pa.large_list(pa.float64())),
    "arrow-view": lambda rows: pa.array(rows, pa.list_view(pa.float32())),
    "arrow-chunked": lambda rows: pa.chunked_array(
        [rows[:2], [], rows[2:]], pa.list_(pa.float32())
    ),
    "arrow-table": lambda rows: pa.table({"embedding": rows}),
    "polars": pl.Series,
    "polars-frame": lambda rows: pl.DataFrame({"embedding": rows}),
}
INPUTS = {
    **{name: convert(PADDED)[1:-1] for name, convert in COLUMN_TYPES.items()},
    "pandas-wide": pd.DataFrame(VECTORS).convert_dtypes(),
    "arrow-fixed": pa.array([None, *ROWS], FIXED_LIST)[1:],
    "arrow-nested": pa.array(VECTORS[:, None].tolist()),
    "arrow-tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
    "polars-array": pl.Series([None, *ROWS], dtype=pl.Array(pl.Float32, 4))[1:],
    "torch": TENSOR,
    "torch-axes": TENSOR.double()[:, None],
    "torch-rows": list(TENSOR),
    "torch-column": pd.Series(list(TENSOR.detach().float())),
    "bfloat16": VECTORS.astype(ml_dtypes.bfloat16),
    "bfloat16-rows": list(VECTORS.astype(ml_dtypes.bfloat16)),
    "float8": VECTORS.astype(ml_dtypes.float8_e4m3fn),
}


@pytest.fixture
def index():
    return vidx.create("a.vidx", "flat")


@pytest.mark.parametrize("name", INPUTS)
def test_vectors_are_read(index, name):
    assert index.get(index.add(INPUTS[name])).tolist() == ROWS
    assert index.search(INPUTS[name], k=1)[1].ravel().tolist() == list(range(6))


@pytest.mark.parametrize("name", COLUMN_TYPES)
@pytest.mark.parametrize("row", [None, [1.0, 2.0], [1.0, None, 3.0, 4.0]])
def test_error_names_the_invalid_row(index, name, row):
    with pytest.raises(vidx.Error, match="row 3"):
        index.add(COLUMN_TYPES[name]([*ROWS[:3], row, *ROWS[3:]]))


@pytest.mark.parametrize("name", COLUMN_TYPES)
def test_empty_column_adds_nothing(index, name):
    index.add(VECTORS)
    assert index.add(COLUMN_TYPES[name](ROWS)[:0]).tolist() == []


def test_fixed_size_list_is_not_copied():
    column = pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 4)[2:]
    assert np.shares_memory(vidx.convert_inputs(column)[0], VECTORS)


@pytest.mark.parametrize("make_column", [pd.Series, pa.array, pl.Series])
def test_columns_of_ids_and_names_and_single_queries(index, make_column):
    index.add(VECTORS[:2], make_column([7, 5]), make_column(["a", "b"]))
    assert index.names(index.search(make_column(ROWS)[1], k=1)[1]) == ["b"]
    with pytest.raises(vidx.Error, match="names="):
        index.add(VECTORS[:2], make_column(["a", "b"]))


def test_bfloat16_files_are_read(index):
    np.save("x.npy", VECTORS.astype(ml_dtypes.bfloat16))
    np.savez_compressed("x.npz", VECTORS.astype(ml_dtypes.bfloat16))
    safetensors.torch.save_file({"x": TENSOR, "ids": torch.arange(6)}, "x.safetensors", {"a": "b"})
    assert index.get(index.add(["x.npy", "x.npz", "x.safetensors"])).tolist() == ROWS * 3


def test_hdf5_2_file_is_read_or_names_the_version(index):
    with h5py.File("x.h5", "w", libver="latest") as file:
        file.create_dataset("train", data=VECTORS, compression="gzip")
    try:
        assert index.get(index.add("x.h5")).tolist() == ROWS
    except vidx.Error as error:
        assert "needs a newer HDF5" in str(error)
