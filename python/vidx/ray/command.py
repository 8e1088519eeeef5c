"""Builds an index, or pairs its photos, on the Ray cluster that ray.init finds."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from pathlib import Path

import vidx

from .. import _core
from .._convert import create_config, encode_string
from .builder import DEFAULT_BATCH_TIMEOUT, Builder
from .searcher import DEFAULT_PAIRS_K, pairs

# The exit statuses of the vidx command
_EXIT_STATUS_BY_CODE = {"bad_config": 2, "corrupt": 3, "unsupported_version": 4}
_EXIT_PARTIAL = 5


def _run_add(arguments: argparse.Namespace) -> None:
    config = create_config(dict(arguments.settings), arguments.config, arguments.backend)
    with vidx.Index(
        _core.open_index(encode_string(arguments.index), vidx._WRITE_OR_CREATE, config)
    ) as index:
        ids = index.add(
            arguments.inputs,
            group=arguments.group,
            root=arguments.root,
            replace=arguments.replace,
            builder=Builder(arguments.threads, timeout=arguments.timeout),
        )
        print(f"The inputs contain {len(ids)} items; the index has {len(index)}.", file=sys.stderr)


def _run_pairs(arguments: argparse.Namespace) -> None:
    with vidx.open(arguments.index) as index:
        ids = index.ids().tolist()
        names = {
            item_id: str(item_id) if name is None else name
            for item_id, name in zip(ids, index.names(ids), strict=True)
        }
        for name in names.values():
            if name.startswith("#") or any(map(str.isspace, name)):
                raise vidx.Error(
                    f"a COLMAP pair file cannot contain the name {name!r}, as it has no quoting "
                    "for whitespace or a leading #. `vidx pairs --link-dir` creates safe names"
                )
        id_pairs = pairs(index, arguments.k, threads=arguments.threads)
    if not names.keys() >= set(id_pairs.flat):
        raise vidx.Error("items were added while pairing; run the command again", "busy")
    arguments.output.write_bytes(
        os.fsencode("".join(f"{names[a]} {names[b]}\n" for a, b in id_pairs))
    )
    print(f"{len(id_pairs)} pairs of {len(ids)} items.", file=sys.stderr)


def _parse_setting(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected SECTION.KEY=VALUE, not {text!r}")
    return key, value


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vidx-ray", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add_parser = commands.add_parser("add", help="like vidx add; the same command resumes")
    pairs_parser = commands.add_parser(
        "pairs", help="like vidx pairs, in COLMAP's and hloc's format"
    )
    for command, action in (add_parser, _run_add), (pairs_parser, _run_pairs):
        command.add_argument("index", type=Path)
        command.add_argument("--threads", type=int, default=1, help="cores per worker (default: 1)")
        command.set_defaults(action=action)
    add_parser.add_argument(
        "inputs", nargs="+", help="vector files, or photos and their directories"
    )
    add_parser.add_argument("-b", "--backend", help="for a new index")
    add_parser.add_argument("-c", "--config", help="an INI file")
    add_parser.add_argument(
        "-s", dest="settings", type=_parse_setting, action="append", default=[], metavar="KEY=VALUE"
    )
    add_parser.add_argument(
        "--timeout", type=float, default=DEFAULT_BATCH_TIMEOUT, help="seconds to wait for any batch"
    )
    add_parser.add_argument("--group")
    add_parser.add_argument("--root", help="photos are named by their paths under this directory")
    add_parser.add_argument("--replace", action="store_true")
    pairs_parser.add_argument(
        "-k",
        type=int,
        default=DEFAULT_PAIRS_K,
        help=f"neighbors per item (default: {DEFAULT_PAIRS_K})",
    )
    pairs_parser.add_argument("-o", "--output", type=Path, required=True, help="the pair file")
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = _create_parser().parse_args(argv)
    failure = None
    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always", vidx.Notice)
        try:
            arguments.action(arguments)
        except (vidx.Error, OSError) as error:
            failure = error
    warning_messages = [
        warning.message for warning in recorded_warnings if warning.category is vidx.Notice
    ]
    for message in [*warning_messages, failure] if failure else warning_messages:
        print(f"vidx-ray: {message}", file=sys.stderr)
    if failure:
        return _EXIT_STATUS_BY_CODE.get(getattr(failure, "code", ""), 1)
    return _EXIT_PARTIAL if any(str(text).startswith("skipped") for text in warning_messages) else 0
