"""Runs benchmarks, and writes each table between its markers in docs/performance.md."""

import argparse
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import approximate
import baselines
import churn
import classic
import cluster
import colmap
import commands
import descriptors
import drift
import embeddings
import exact
import graph
import hierarchical
import operations
import photos
import robustness
import scaling
import small_adds
import unseen

PAGE_PATH = Path(__file__).resolve().parents[1] / "docs/performance.md"

BENCHMARKS: dict[str, Callable[[], str]] = {
    "exact": exact.benchmark_search,
    "small": exact.benchmark_small_datasets,
    "build": exact.benchmark_build,
    "interfaces": exact.benchmark_interfaces,
    "operations": operations.run_benchmark,
    "scaling": partial(scaling.run_benchmark, "hn-exact"),
    "approximate": approximate.run_benchmark,
    "calibration": approximate.benchmark_calibration,
    "classic": classic.benchmark_search,
    "first-neighbor": classic.benchmark_first_neighbor,
    "training": classic.benchmark_build,
    "ivfpq-scaling": partial(scaling.run_benchmark, "ivfpq"),
    "durable-adds": small_adds.benchmark_durable_adds,
    "buffer": small_adds.benchmark_buffered_queries,
    "single-adds": small_adds.benchmark_single_adds,
    "drift": drift.run_benchmark,
    "churn": churn.run_benchmark,
    "graph": graph.run_benchmark,
    "hn": hierarchical.run_benchmark,
    "descriptors": descriptors.run_benchmark,
    "retrieval": colmap.benchmark_retrieval,
    "robustness": robustness.run_benchmark,
    "unseen": unseen.run_benchmark,
    "reconstruction": colmap.benchmark_reconstruction,
    "orb-lsh": photos.benchmark_full_index,
    "extraction": photos.benchmark_extraction,
    "commands": commands.run_benchmark,
    "embedding": embeddings.benchmark_add,
    "sentences": embeddings.benchmark_text_queries,
    "scenes": embeddings.benchmark_scene_retrieval,
    "cluster": cluster.run_benchmark,
}


def compile_marker_pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)


def write_table(name: str, text: str) -> None:
    PAGE_PATH.write_text(
        compile_marker_pattern(name).sub(
            lambda match: f"{match[1]}{text}\n{match[2]}", PAGE_PATH.read_text()
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--photos", help="a directory of about 400 JPEG photos, the data's source")
    parser.add_argument("--captions", help="a .npy file of CLIP vectors: [images, captions]")
    parser.add_argument("--tfeat", help="the file tfeat-liberty.params, from vbalnt/tfeat")
    parser.add_argument("--print-only", action="store_true", help="do not modify the page")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown_names)}")
    names = ["machine", *(arguments.names or BENCHMARKS)]
    if not arguments.print_only:
        page = PAGE_PATH.read_text()
        if unmarked_names := [
            name for name in names if not compile_marker_pattern(name).search(page)
        ]:
            parser.error(
                f"{PAGE_PATH} has no markers for {', '.join(unmarked_names)}: "
                "add lines <!-- NAME --> and <!-- /NAME -->, or pass --print-only"
            )
    if arguments.photos:
        os.environ["VIDX_BENCH_PHOTOS"] = arguments.photos
    if arguments.tfeat:
        os.environ["VIDX_BENCH_TFEAT"] = arguments.tfeat
    if arguments.captions:
        os.environ["VIDX_BENCH_CAPTIONS"] = arguments.captions
    tables = {"machine": baselines.describe_machine} | BENCHMARKS
    for name in names:
        text = tables[name]()
        print(f"\n{text}\n", flush=True)
        if not arguments.print_only:
            write_table(name, text)


if __name__ == "__main__":
    main()
