"""Scores results against the ground truth, which is overlap.tsv in the photo root's parent."""

import csv
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import vidx
from data import list_benchmark_photos

Results = dict[str, list[str]]


def get_photo_root() -> Path:
    list_benchmark_photos()
    return Path(os.environ["VIDX_BENCH_PHOTOS"]).resolve()


def read_overlapping_pairs(directory: Path, min_inliers: int) -> list[tuple[str, str]]:
    with open(directory.parent / "overlap.tsv", newline="") as table:
        rows = csv.DictReader(table, delimiter="\t")
        return [(row["a"], row["b"]) for row in rows if int(row["inliers"]) >= min_inliers]


def compute_recall_by_scene(results: Results, directory: Path) -> dict[str, list[float]]:
    """Returns recall at 10 for each photo that has a true neighbor, grouped by scene."""
    true_neighbors, scenes = defaultdict(set), defaultdict(list)
    for a, b in read_overlapping_pairs(directory, 30):
        true_neighbors[a].add(b)
        true_neighbors[b].add(a)
    for name, expected in true_neighbors.items():
        hits = expected.intersection(results.get(name, [])[:10])
        scenes[name.split("/")[0]].append(len(hits) / min(len(expected), 10))
    return scenes


def format_recall(results: Results, directory: Path) -> list[str]:
    """Returns the mean recall over all photos, and that of the worst scene."""
    scenes = compute_recall_by_scene(results, directory).values()
    overall = np.mean([value for values in scenes for value in values])
    return [f"{overall:.3f}", f"{min(np.mean(values) for values in scenes):.3f}"]


def find_neighbors(index: vidx.Index, count: int) -> Results:
    """Returns the neighbors' names for the first `count` photos of `index`."""
    ids = range(count)
    return dict(zip(index.names(ids), map(index.names, index.search(ids=ids)[1]), strict=True))
