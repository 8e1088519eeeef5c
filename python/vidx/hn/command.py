"""Trains and tests patch descriptors for the hn-exact/1 backend."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

from .evaluation import measure_fpr95, save_for_index
from .mining import list_photos, mine_patches
from .network import BACKBONES, DIMENSION, NetworkConfig, compute_descriptors, load, select_device
from .patches import Patches, is_ubc_dataset, read_ubc, write_ubc
from .training import TrainingConfig, train_network


def _print_message(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _read_patches(directories: list[Path]) -> Patches:
    for directory in directories:
        if not directory.is_dir():
            raise ValueError(f"{directory} is not a directory")
        if is_ubc_dataset(directory) and len(directories) > 1:
            raise ValueError(f"{directory} is in the UBC layout, so it must be the only input")
    return (
        read_ubc(directories[0])
        if is_ubc_dataset(directories[0])
        else mine_patches(
            [path for directory in directories for path in list_photos(directory)], _print_message
        )
    )


def _run_train(arguments: argparse.Namespace) -> None:
    network_config = NetworkConfig(arguments.backbone, arguments.major_dims, arguments.alpha)
    training_config = TrainingConfig(
        arguments.steps, arguments.batch, arguments.rate, arguments.margin, arguments.seed
    )
    train_network(
        _read_patches(arguments.data),
        arguments.run,
        network_config,
        arguments.weights,
        training_config,
        _print_message,
    )


def _run_evaluate(arguments: argparse.Namespace) -> None:
    network, patches = load(arguments.run), _read_patches(arguments.data)
    descriptors = compute_descriptors(network.to(select_device()), patches.pixels)
    print(f"FPR@95: {measure_fpr95(descriptors, patches):.6f}")
    save_for_index(
        descriptors, network.network_config, directory := arguments.output or arguments.run
    )
    _print_message(
        f"Index them with: vidx add INDEX {directory}/descriptors.npy -c {directory}/index.ini"
    )


def _run_mine(arguments: argparse.Namespace) -> None:
    if arguments.output.exists():
        raise ValueError(f"{arguments.output} already exists")
    write_ubc(_read_patches(arguments.data), arguments.output)


def _create_number_parser(
    number_type: Callable[[Fraction], Any], minimum: float, maximum: float
) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            fraction = Fraction(text)
            if minimum <= (value := number_type(fraction)) <= maximum and (
                number_type is float or value == fraction
            ):
                return value
        except (ValueError, ZeroDivisionError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(
            f"expected {'a number' if number_type is float else 'an integer'} "
            f"from {minimum} to {maximum}, not {text!r}"
        )

    return parse


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="vidx-hn", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(
        action: Callable[[argparse.Namespace], None],
        argument_name: str,
        help_text: str,
        summary: str,
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            action.__name__.removeprefix("_run_"), help=summary, description=summary
        )
        subparser.add_argument(argument_name, type=Path, help=help_text)
        subparser.add_argument(
            "data",
            type=Path,
            nargs="+",
            help="a directory in the UBC layout, or directories of overlapping photos",
        )
        subparser.set_defaults(action=action)
        return subparser

    train_parser = add_command(
        _run_train,
        "run",
        "the checkpoint directory",
        "Fine-tune a backbone; the same command resumes",
    )
    train_parser.add_argument(
        "--backbone", choices=BACKBONES, default="hardnet", help="hardnet by default"
    )
    train_parser.add_argument(
        "--weights", type=Path, help="the backbone's weights; by default kornia downloads them"
    )
    for name, parse, default, help_text in [
        ("major-dims", _create_number_parser(int, 0, DIMENSION - 1), 16, "K; 0 trains without HN"),
        (
            "alpha",
            _create_number_parser(float, 1e-6, 0.999999),
            1 / 8,
            "the minor part's squared norm, such as 1/32",
        ),
        ("steps", _create_number_parser(int, 1, 10**9), TrainingConfig.steps, "optimizer steps"),
        (
            "batch",
            _create_number_parser(int, 2, 65536),
            TrainingConfig.batch,
            "matching pairs per step",
        ),
        (
            "rate",
            _create_number_parser(float, 0, 1),
            TrainingConfig.rate,
            "Adam's initial learning rate, which decays to 0",
        ),
        (
            "margin",
            _create_number_parser(float, 0, 2),
            TrainingConfig.margin,
            "the margin of the triplet loss",
        ),
        (
            "seed",
            _create_number_parser(int, 0, 2**63 - 1),
            TrainingConfig.seed,
            "the random seed for batches and dropout",
        ),
    ]:
        train_parser.add_argument(
            f"--{name}", type=parse, default=default, help=f"{help_text} (default: {default})"
        )
    evaluate_parser = add_command(
        _run_evaluate,
        "run",
        "the directory that train wrote",
        "Report FPR@95, and write the descriptors for vidx add",
    )
    evaluate_parser.add_argument(
        "-o", "--output", type=Path, help="the output directory (default: run)"
    )
    add_command(
        _run_mine,
        "output",
        "a new directory",
        "Save photos' matching patches in the UBC layout, for reuse",
    )
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = _create_parser().parse_args(argv)
    try:
        arguments.action(arguments)
    except (ValueError, OSError) as error:
        _print_message(f"vidx-hn: {error}")
        return 1
    return 0
