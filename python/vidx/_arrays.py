"""Converts other libraries' arrays and columns of vectors to NumPy, without importing them."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import Error


def _is_instance(value: object, module_name: str, *class_names: str) -> bool:
    """A module that the program has not imported has no instances."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(
        value, tuple(getattr(module, name, ()) for name in class_names)
    )


def _check_row_lengths(lengths: NDArray[Any], is_null: NDArray[np.bool_]) -> None:
    if is_null.any():
        raise Error(f"row {is_null.argmax()} is null, expected a vector")
    if (lengths != lengths[0]).any():
        row = (lengths != lengths[0]).argmax()
        raise Error(f"row {row} has {lengths[row]} values, expected {lengths[0]} as in row 0")


def _check_values(is_null: NDArray[np.bool_], row_count: int) -> None:
    """`is_null` has an entry for each value of `row_count` rows of equal length."""
    if is_null.any():
        raise Error(f"row {is_null.argmax() * row_count // len(is_null)} has a null value")


def _convert_arrow(column: Any) -> NDArray[Any]:
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    if isinstance(column.type, pa.BaseExtensionType):  # such as fixed_shape_tensor
        storage = pa.chunked_array(
            [chunk.storage for chunk in column.chunks], column.type.storage_type
        )
        array = _convert_arrow(storage)
        return array.reshape(len(array), *getattr(column.type, "shape", array.shape[1:]))
    shape = [len(column)]
    while len(column) and hasattr(column.type, "value_field"):  # any type of list
        is_null = np.asarray(column.is_null())
        if len(shape) > 1:
            _check_values(is_null, shape[0])
        lengths = np.asarray(pc.list_value_length(column))
        _check_row_lengths(lengths, is_null)
        shape.append(int(lengths[0]))
        column = pc.list_flatten(column)
    if column.null_count:
        _check_values(np.asarray(column.is_null()), shape[0] if len(shape) > 1 else 1)
    if not shape[0] and hasattr(column.type, "list_size"):
        return np.empty((0, column.type.list_size), np.float32)
    return np.asarray(column.chunk(0) if column.num_chunks == 1 else column).reshape(shape)


def _convert_polars(column: Any) -> NDArray[Any]:
    """Polars does not require pyarrow."""
    if len(column) and _is_instance(column.dtype, "polars", "List", "Array"):
        is_list = _is_instance(column.dtype, "polars", "List")
        lengths = (column.list if is_list else column.arr).len().to_numpy()
        _check_row_lengths(lengths, column.is_null().to_numpy())
        if is_list and lengths[0]:
            column = column.list.to_array(int(lengths[0]))
    return np.asarray(column.to_numpy())  # nulls become NaN, which libvidx rejects by row


def _convert_tensor(tensor: Any) -> NDArray[Any]:
    tensor = tensor.detach().cpu()
    return np.asarray(tensor.float() if tensor.is_floating_point() else tensor)


def _stack_rows(rows: Iterable[Any]) -> NDArray[Any]:
    """The slow path, for `rows` that NumPy cannot stack. An error names the invalid row."""
    arrays: list[NDArray[Any]] = []
    for index, row in enumerate(rows):
        try:
            array = _convert_buffer(row)
        except (TypeError, ValueError) as error:
            raise Error(f"row {index} is not a vector: {error}") from None
        if not _is_real(array.dtype):
            if isinstance(row, str):
                raise Error(f"row {index} is the string {row[:40]!r}, expected a vector")
            if array.ndim and any(value is None for value in array.flat):
                raise Error(f"row {index} has a null value")
            if row is not None and not _is_instance(row, "pandas.api.typing", "NAType"):
                raise Error(f"row {index} must hold real numbers, not {type(row).__name__}")
        if not array.ndim and (array.dtype == object or np.isnan(array)):  # pandas' null is NaN
            raise Error(f"row {index} is null, expected a vector")
        if arrays and array.shape != arrays[0].shape:
            raise Error(
                f"row {index} has {array.size} values in shape "
                f"{array.shape}, expected shape {arrays[0].shape} as in row 0"
            )
        arrays.append(array)
    return np.array(arrays)


def _get_only_column(values: Any) -> Any:
    """Unwraps a frame that has one column, of vectors."""
    if _is_instance(values, "pyarrow", "Table", "RecordBatch") and values.num_columns == 1:
        return values.column(0) if values.schema[0].type.num_fields else values
    if _is_instance(values, "polars", "DataFrame") and values.width == 1:
        return values.to_series() if values.dtypes[0].is_nested() else values
    return values


def _convert_buffer(values: Any) -> NDArray[Any]:
    if _is_instance(values, "torch", "Tensor"):
        return _convert_tensor(values)
    if _is_instance(values, "polars", "Series"):
        return _convert_polars(values)
    if _is_instance(getattr(values, "dtype", None), "pandas", "ArrowDtype"):
        values = sys.modules["pyarrow"].array(values)
    elif _is_instance(values, "pyarrow", "Scalar"):
        values = values.as_py()
    if _is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return _convert_arrow(values)
    return np.asarray(values)


def _is_real(dtype: np.dtype[Any]) -> bool:
    """The types of ml_dtypes, such as bfloat16, have the kind of raw bytes."""
    return dtype.kind in "fiu" or (dtype.kind == "V" and np.can_cast(dtype, np.float32))


def _convert_sequence(rows: list[Any] | tuple[Any, ...]) -> NDArray[Any]:
    try:
        array = np.asarray(rows)
    except (ValueError, TypeError, RuntimeError):  # ragged rows, or unconvertible tensors
        return _stack_rows(rows)
    return _stack_rows(rows) if array.dtype.kind in "OSU" else array


def convert_to_real_array(values: Any) -> NDArray[Any]:
    """Returns an array of any real type and any shape. It may share the input's memory."""
    if isinstance(values, list | tuple):
        array = _convert_sequence(values)
    elif isinstance(values, np.ndarray):
        array = np.asarray(values)
    else:
        array = _convert_buffer(_get_only_column(values))
    if array.dtype == object and array.ndim:
        if array.shape[1:] == (1,) and array.size:  # a frame of one column
            array = _convert_sequence(array[:, 0].tolist())[:, np.newaxis]
        else:
            array = _convert_sequence(array.tolist())
    if not _is_real(array.dtype):
        actual = type(values).__name__ if array.dtype == object else array.dtype
        hint = "; pass its values()" if isinstance(values, Mapping) else ""
        raise Error(f"vectors must hold real numbers, not {actual}{hint}")
    return array


def drop_unit_axes(array: NDArray[Any]) -> NDArray[Any]:
    """Reduces three or more axes to rows and columns, by the rule for arrays in files."""
    lengths = [length for length in array.shape if length != 1]
    if len(lengths) > 2:
        return array
    return array.reshape(lengths if len(lengths) == 2 else (len(array), array[:1].size))
