"""Converts the Python API's arguments to the types that `_core` takes."""

import os
from collections.abc import Iterable, Mapping, ValuesView
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._arrays import convert_to_real_array, drop_unit_axes
from ._errors import Error

Path: TypeAlias = str | os.PathLike[str]
Inputs: TypeAlias = ArrayLike | Path | Iterable[Path]
Ids: TypeAlias = ArrayLike | Iterable[int]
Settings: TypeAlias = Mapping[str, object]
# (vectors, row count, dimension, None), or (None, 0, 0, paths)
ConvertedInputs: TypeAlias = tuple[NDArray[np.float32] | None, int, int, tuple[bytes, ...] | None]

FLOAT32, ID_DTYPE = np.dtype(np.float32), np.dtype(np.int64)


def encode_string(string: Path) -> bytes:
    if not isinstance(string, str | os.PathLike):
        raise Error(f"expected a string or a path, not {string!r}")
    encoded = os.fsencode(string)
    if b"\0" in encoded:
        raise Error(f"{string!r} contains a NUL character")
    return encoded


def encode_strings(strings: Path | Iterable[Path]) -> tuple[bytes, ...]:
    if hasattr(strings, "to_pylist"):  # an Arrow column yields its own scalars
        strings = strings.to_pylist()
    return tuple(
        map(encode_string, [strings] if isinstance(strings, str | os.PathLike) else strings)
    )


def convert_inputs(inputs: Any) -> ConvertedInputs:
    """Converts vectors or paths. A contiguous, aligned float32 array is not copied."""
    if type(inputs) is not np.ndarray or inputs.dtype is not FLOAT32:
        if type(inputs) not in (np.ndarray, list) and (
            isinstance(inputs, ValuesView)
            or (isinstance(inputs, Iterable) and not hasattr(inputs, "__len__"))
        ):
            inputs = list(inputs)
        first = next(iter(inputs), "") if isinstance(inputs, list | tuple | set) else inputs
        if isinstance(first, str | os.PathLike):
            return None, 0, 0, encode_strings(inputs)
        if type(inputs) is not np.ndarray or inputs.dtype.kind not in "fiu":
            inputs = convert_to_real_array(inputs)
            if inputs.shape == (0,):  # an empty column has no dimension, like an empty list
                return None, 0, 0, ()
        with np.errstate(over="ignore"):  # libvidx rejects infinities by row
            inputs = inputs.astype(FLOAT32, order="C", copy=False)
    flags, shape = inputs.flags, inputs.shape
    if not (flags.c_contiguous and flags.aligned):
        inputs = inputs.copy(order="C")
    if len(shape) == 2:
        return inputs, shape[0], min(shape[1], 2**32 - 1), None
    if len(shape) == 1:
        return inputs, 1, min(shape[0], 2**32 - 1), None
    if shape and (matrix := drop_unit_axes(inputs)).ndim == 2:
        return convert_inputs(matrix)
    raise Error(f"expected a vector or rows of vectors, not an array of shape {shape}")


def _convert_to_array(ids: Any) -> NDArray[Any]:
    if type(ids) is np.ndarray:
        return ids
    if not hasattr(ids, "__array__"):
        ids = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else ids
    elif isinstance(ids, np.ndarray) and np.ma.is_masked(ids):
        raise Error("ids has masked entries; pass ids.compressed()")
    try:
        return np.asarray(ids)
    except ValueError as error:
        raise Error(f"ids must be integers in a rectangular array: {error}") from None


def _is_integer_mask(values: NDArray[Any]) -> bool:
    """Whether a flat integer array is a mask or a packed bitmap rather than a set of ids."""
    if values.itemsize == 1:
        return bool(values.max() <= 1 or len(np.unique(values)) < len(values))
    # The first two values rule out almost every list of ids without a pass over it.
    return len(values) > 2 and values.item(0) | values.item(1) <= 1 and bool(values.max() <= 1)


def convert_id_list(ids: Any, parameter: str, *, accept_column: bool = True) -> NDArray[np.int64]:
    """Converts a flat list of ids. `parameter` is its name in error messages."""
    array = convert_ids(ids)
    if array.ndim == 1:
        return array
    if accept_column and array.shape[1:] == (1,):
        return array.ravel()
    raise Error(f"{parameter} has shape {array.shape}, expected a flat list of ids")


def convert_id_set(ids: Any, parameter: str, *, accept_column: bool = True) -> NDArray[np.int64]:
    """Like `convert_id_list`, but also rejects an array that appears to be a mask."""
    array = _convert_to_array(ids)
    id_list = convert_id_list(array, parameter, accept_column=accept_column)
    if array.ndim and array.size and _is_integer_mask(array) and id_list.min() >= 0:
        raise Error(
            f"{parameter} appears to be a mask of {array.dtype}; pass the ids that it selects, "
            "as distinct int64 values"
        )
    return id_list


def _reject_string_id(id_: object) -> None:
    if isinstance(id_, str | bytes) or type(id_).__name__ == "UUID":
        raise Error(
            f"ids must be integers, not {id_!r}. Pass string keys as names, as in "
            "add(vectors, names=...) and remove(names=...); index.ids(names) returns their ids"
        )


def convert_ids(ids: Any) -> NDArray[np.int64]:
    """Returns a contiguous int64 array with the shape of `ids`. A scalar gets shape (1,)."""
    array = _convert_to_array(ids)
    if array.dtype != ID_DTYPE:  # libvidx rejects negative ids
        if array.dtype == object and all(isinstance(id_, int | np.integer) for id_ in array.flat):
            array = np.array(array.tolist())
        if array.dtype.kind in "OSUT" and array.size:
            _reject_string_id(array.item(0))
        if array.dtype.kind == "b":
            raise Error("a boolean mask is not a list of ids; select the ids with it first")
        if array.size and (array.dtype.kind not in "iu" or int(array.max()) >= 2**63):
            raise Error(f"ids must be integers from 0 to 2^63-1, not these {array.dtype} values")
    if array.dtype == ID_DTYPE and array.ndim and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.require(np.atleast_1d(array), ID_DTYPE, ["C", "A"])


def create_config(
    settings: Settings | None,
    config: Path | None = None,
    backend: str | None = None,
    threads: int | None = None,
) -> object:
    key_value_pairs = [
        *(settings or {}).items(),
        ("index.backend", backend),
        ("index.threads", threads),
    ]
    strings = [str(field) for pair in key_value_pairs if pair[1] is not None for field in pair]
    return _core.create_config(
        None if config is None else encode_string(config), encode_strings(strings)
    )


def split_rows(values: NDArray[Any], ends: Any) -> list[NDArray[Any]]:
    """Splits `values` at `ends`, a buffer with each row's int64 end offset."""
    return [
        values[start:end] for start, end in pairwise([0, *np.frombuffer(ends, ID_DTYPE).tolist()])
    ]
