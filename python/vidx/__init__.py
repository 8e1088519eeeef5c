"""Durable, fast indexes of vectors and photos."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._convert import (
    FLOAT32,
    ID_DTYPE,
    Ids,
    Inputs,
    Path,
    Settings,
    convert_id_list,
    convert_id_set,
    convert_ids,
    convert_inputs,
    create_config,
    encode_string,
    encode_strings,
    split_rows,
)
from ._errors import Error, Notice

if TYPE_CHECKING:
    from .ray import Builder

__all__ = ["Error", "Filter", "Index", "Notice", "create", "open", "repair"]

_READ, _WRITE, _CREATE, _WRITE_OR_CREATE = range(4)  # vidx_open_mode
_DEFAULT_K = 10  # VIDX_DEFAULT_K
_SCORE_DTYPE = np.dtype(np.float64)
_RUNTIME_KEYS = ("index.threads", "index.lock_timeout")  # an index stores all other keys
_OpenArguments: TypeAlias = dict[str, Any]

__version__ = _core.initialize(Error, Notice, np.empty, _SCORE_DTYPE, ID_DTYPE)


def _convert_allowed_ids(ids: Ids) -> NDArray[np.int64]:
    # A column would mean one id for each query, and a filter applies to all of them.
    return convert_id_set(ids, "allow", accept_column=False)


class Filter:
    """A reusable set of ids for the `allow` parameter of a search. See `Index.filter`."""

    def __init__(self, ids: Ids) -> None:
        self._ids = _convert_allowed_ids(ids).copy()  # for pickle
        self._handle = _core.create_filter(self._ids)

    def __getstate__(self) -> dict[str, NDArray[np.int64]]:
        return {"ids": self._ids}

    def __setstate__(self, state: dict[str, NDArray[np.int64]]) -> None:
        self._ids = state["ids"]
        self._handle = _core.create_filter(self._ids)


class Index:
    """An open index, from `create` or `open`. It is thread-safe and remains usable after `fork`.

    Pickling or copying it opens a new handle to the same directory, with the same options. Every
    method raises `Error` on failure, with the code "bad_config" if the index is closed.
    """

    def __init__(self, handle: object, reopen_arguments: _OpenArguments | None = None) -> None:
        self._handle = handle
        self._reopen_arguments = reopen_arguments

    def add(
        self,
        items: Inputs,
        ids: Ids | None = None,
        names: Iterable[str] | None = None,
        *,
        group: str | None = None,
        root: Path | None = None,
        replace: bool = False,
        builder: Builder | None = None,
    ) -> NDArray[np.int64]:
        """Adds items, which are durable on return. An array is added atomically.

        Ctrl-C during the merge after the commit issues a `Notice`, and the add succeeds.

        Args:
            items: Vectors, or the paths of photos, directories or vector files.
            ids: One id per item. By default, ids increase from the highest id assigned so far.
            names: One unique name per item.
            group: The group of all the items.
            root: The directory that the names of photos are relative to.
            replace: Whether an item replaces an existing one with the same id or name.
            builder: A `vidx.ray.Builder`, which processes the paths on a cluster.

        Returns:
            The items' ids. An unreadable photo issues a `Notice` and gets no id, so map ids to
            photos with `Index.names`, not by their order.

        Raises:
            Error: "exists" for an existing id or name without `replace`, or "bad_input" for an
                invalid item. Any exception raised after items were committed has their ids in its
                `ids` attribute.
        """
        # An output parameter, since a signal handler may raise before a result is assigned.
        committed_ids = bytearray()
        try:
            with builder.start_job() if builder else nullcontext() as job:
                _core.add_items(
                    self._handle,
                    *convert_inputs(items),
                    None if ids is None else convert_id_list(ids, "ids"),
                    None if names is None else encode_strings(names),
                    None if group is None else encode_string(group),
                    None if root is None else encode_string(root),
                    replace,
                    job,
                    committed_ids,
                )
            return np.frombuffer(committed_ids, ID_DTYPE)
        except BaseException as error:
            if committed_ids:
                vars(error)["ids"] = np.frombuffer(committed_ids, ID_DTYPE)
            raise

    def search(
        self,
        queries: Inputs | None = None,
        k: int | None = None,
        *,
        text: str | Iterable[str] | None = None,
        ids: Ids | None = None,
        radius: float | None = None,
        group: str | None = None,
        allow: Filter | Ids | None = None,
        settings: Settings | None = None,
    ) -> tuple[Any, Any]:
        """Returns the scores and ids of each query's `k` best items, best first.

        Pass exactly one of `queries`, `text` and `ids`.

        Args:
            queries: Vectors, or paths.
            k: The maximum number of results per query: 10 by default, or unlimited with `radius`.
            text: One or more text queries.
            ids: The indexed items to use as queries.
            radius: The worst score that a result may have.
            group: Restricts the results to this group.
            allow: Restricts the results to these ids.
            settings: Query-time settings for this call.

        Returns:
            (scores, ids), as float64 and int64. For a matrix of vectors without `radius`, both are
            arrays with min(k, allowed items) columns. For a single vector or text, both are one
            row. Otherwise rows can differ in length, so both are lists of arrays.

        Raises:
            Error: "bad_config" for an invalid option, or "bad_input" for an invalid query.
        """
        if (
            text is None
            and ids is None
            and radius is None
            and group is None
            and allow is None
            and settings is None
            and type(queries) is np.ndarray
            and queries.dtype is FLOAT32
            and (k is None or type(k) is int)
            and (
                result := _core.search_single(self._handle, queries, _DEFAULT_K if k is None else k)
            )
        ):
            return result
        if (queries is None) + (ids is None) + (text is None) != 2:
            raise Error("pass exactly one of queries, text and ids", "bad_config")
        if k is not None and not (hasattr(k, "__index__") and 1 <= k < 2**63):
            raise Error(f"k is {k!r}, expected an integer from 1 to 2^63-1", "bad_config")
        if radius is not None and not hasattr(radius, "__float__"):
            raise Error(f"radius is {radius!r}, expected a number", "bad_config")
        vectors, query_count, dimension, paths = (
            (None, 0, 0, None) if queries is None else convert_inputs(queries)
        )
        filter_handle = None
        if isinstance(allow, Filter):
            filter_handle = allow._handle
        elif allow is not None:
            filter_handle = _core.create_filter(_convert_allowed_ids(allow))
        scores, result_ids, ends, width, skipped_count = _core.search(
            self._handle,
            vectors,
            query_count,
            dimension,
            paths,
            None if text is None else encode_strings(text),
            None if ids is None else convert_id_list(ids, "ids"),
            k or 0,
            radius,
            None if group is None else encode_string(group),
            filter_handle,
            create_config(settings) if settings else None,
        )
        if vectors is not None and (vectors.ndim == 1 or (radius is None and width >= 0)):
            if not query_count:  # an empty batch has the same column count as any other
                width = min(k or _DEFAULT_K, len(self))
            shape = (query_count, width) if vectors.ndim == 2 else (width,)
            return np.ndarray(shape, _SCORE_DTYPE, scores), np.ndarray(shape, ID_DTYPE, result_ids)
        if isinstance(text, str):
            return np.frombuffer(scores, _SCORE_DTYPE), np.frombuffer(result_ids, ID_DTYPE)
        if skipped_count:
            raise Error(f"{skipped_count} of the queries could not be read")
        return split_rows(np.frombuffer(scores, _SCORE_DTYPE), ends), split_rows(
            np.frombuffer(result_ids, ID_DTYPE), ends
        )

    def filter(self, ids: Ids) -> Filter:
        """Returns a `Filter` of `ids`, which many searches can take as `allow`."""
        return Filter(ids)

    def names(self, ids: Ids) -> list[Any]:
        """Returns the names of `ids` as lists nested like `ids`, with None for an unnamed item."""
        id_array = convert_ids(ids)
        names = _core.get_names(self._handle, id_array)
        if id_array.ndim == 1:
            return names
        return list(np.array(names, object).reshape(id_array.shape).tolist())

    def ids(self, names: str | Iterable[str] | None = None) -> NDArray[np.int64]:
        """Returns the ids of the items with `names`, or by default all ids in ascending order."""
        if names is None:
            return np.frombuffer(_core.list_ids(self._handle), ID_DTYPE)
        encoded_names = encode_strings(names)
        ids = np.empty(len(encoded_names), ID_DTYPE)
        _core.find_ids(self._handle, encoded_names, ids)
        return ids

    def get(self, ids: Ids) -> Any:
        """Returns the stored vectors of `ids` as one array, or a list of descriptor arrays.

        Raises:
            Error: "not_found" if an id is not in the index.
        """
        id_array = convert_ids(ids)
        values, ends, width, is_feature_set = _core.get_items(self._handle, id_array)
        if is_feature_set:
            return split_rows(np.frombuffer(values, np.uint8).reshape(-1, width), ends)
        width = width or int(self.info().get("dimension", 0))
        return np.ndarray((*id_array.shape, width), np.float32, values)

    def remove(
        self,
        ids: Ids | None = None,
        *,
        names: str | Iterable[str] | None = None,
        group: str | None = None,
    ) -> int:
        """Removes the items that exactly one of `ids`, `names` and `group` selects.

        Returns the number of items removed. Ids and names that are not in the index are ignored.
        """
        if (ids is None) + (names is None) + (group is None) != 2:
            raise Error("pass exactly one of ids, names and group", "bad_config")
        return _core.remove_items(
            self._handle,
            None if ids is None else convert_id_set(ids, "ids"),
            None if names is None else encode_strings(names),
            None if group is None else encode_string(group),
        )

    def compact(self) -> None:
        """Merges small segments, and reclaims the disk space of removed items."""
        _core.compact(self._handle)

    def rebuild(
        self,
        backend: str | None = None,
        settings: Settings | None = None,
        *,
        config: Path | None = None,
    ) -> None:
        """Rebuilds the index from its stored items, while searches and writes continue.

        `backend`, `settings` and the INI file `config` override the stored settings. After an
        interruption, the same call resumes.
        """
        _core.rebuild(self._handle, create_config(settings, config, backend))

    def backup(self, destination: Path) -> dict[str, int]:
        """Copies the latest commit to the directory `destination`, while writes continue.

        `destination` must be absent, empty, or an earlier backup of this index, which is updated
        incrementally.

        Returns:
            The counts "items", "copied_bytes" and "reused_bytes".

        Raises:
            Error: "exists" if `destination` has other contents.
        """
        return _core.create_backup(self._handle, encode_string(destination))

    def verify(self) -> None:
        """Checks every file. Raises an `Error` with the code "corrupt" that names a corrupt one."""
        _core.verify(self._handle)

    def damaged(self) -> NDArray[np.int64]:
        """Returns the ids of the items whose stored vectors or descriptors are corrupt."""
        return np.frombuffer(_core.list_damaged(self._handle), ID_DTYPE)

    def list_missing(self) -> NDArray[np.int64]:
        """Returns the ids of the photos whose files were deleted or renamed after the add."""
        return np.frombuffer(_core.list_missing(self._handle), ID_DTYPE)

    def remove_damaged(self) -> int:
        """Removes the items that `damaged` lists, so the rest are usable. Returns their count."""
        return _core.remove_damaged(self._handle)

    def info(self) -> dict[str, str | int]:
        """Returns the index's properties, with the keys that `vidx info` prints."""
        return _core.get_info(self._handle)

    def close(self) -> None:
        """Releases the files once calls on other threads finish. All writes are already durable."""
        self._handle = None

    def __len__(self) -> int:
        return _core.count_items(self._handle)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._handle is None or self._reopen_arguments is None:
            raise Error("cannot pickle or copy an index that is closed", "bad_config")
        return _reopen, (self._reopen_arguments,)

    def __enter__(self) -> Index:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _resolve_path(path: Path) -> str:
    """Makes `path` absolute. Unlike abspath, preserves the meaning of ".." after a symlink."""
    return os.fsdecode(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _record_open_arguments(
    path: Path, readonly: bool, settings: Settings | None, config: Path | None, threads: int | None
) -> _OpenArguments:
    """Makes the arguments independent of the working directory and of later mutation."""
    strings = {key: str(value) for key, value in (settings or {}).items() if value is not None}
    for key, value in strings.items():
        if key.lower() == "extract.model" and os.path.isdir(value):
            strings[key] = _resolve_path(value)
    return {
        "path": _resolve_path(path),
        "readonly": readonly,
        "settings": strings,
        "config": None if config is None else _resolve_path(config),
        "threads": threads,
    }


def _reopen(arguments: _OpenArguments) -> Index:
    return open(**arguments)


def create(
    path: Path,
    backend: str | None = None,
    settings: Settings | None = None,
    *,
    config: Path | None = None,
    threads: int | None = None,
) -> Index:
    """Creates an index in the directory `path`, and returns a writable handle.

    Args:
        path: The index directory.
        backend: KIND or KIND/VERSION. By default, the first add selects one for its input.
        settings: Values by "section.key", which override those of `config`.
        config: The path of an INI file.
        threads: The number of threads for this handle's calls.

    Raises:
        Error: "exists" if `path` is already an index, or "bad_config" for an invalid setting.
    """
    handle = _core.open_index(
        encode_string(path), _CREATE, create_config(settings, config, backend, threads)
    )
    # The other settings are now stored, and would conflict with those of a later rebuild.
    runtime_settings = {
        key: value for key, value in (settings or {}).items() if key.lower() in _RUNTIME_KEYS
    }
    return Index(handle, _record_open_arguments(path, False, runtime_settings, None, threads))


def open(
    path: Path,
    readonly: bool = False,
    *,
    settings: Settings | None = None,
    config: Path | None = None,
    threads: int | None = None,
) -> Index:
    """Opens the index in the directory `path`. With `readonly`, writes raise `Error`.

    `settings`, `config` and `threads` are as for `create`. Query-time settings apply to this
    handle's searches.

    Raises:
        Error: "not_found" if `path` is not an index, or "bad_config" for an invalid setting.
    """
    mode = _READ if readonly else _WRITE
    handle = _core.open_index(
        encode_string(path), mode, create_config(settings, config, None, threads)
    )
    return Index(handle, _record_open_arguments(path, readonly, settings, config, threads))


def repair(
    path: Path,
    *,
    settings: Settings | None = None,
    config: Path | None = None,
    threads: int | None = None,
) -> NDArray[np.int64]:
    """Restores the corrupt or rolled-back catalog of the index in the directory `path`.

    `settings` and `config` replace the stored settings if those were lost. Returns the ids of the
    unrecoverable items, and issues a `Notice` for any other loss. Raises `Error` on failure.
    """
    return np.frombuffer(
        _core.repair(encode_string(path), create_config(settings, config, None, threads)), ID_DTYPE
    )
