"""Compares TFeat fine-tuned with hierarchical normalization with other fast descriptors."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import overlap
import torch
from data import CACHE_DIRECTORY, Dataset, Vectors, normalize_rows
from harness import format_markdown_table, format_microseconds
from hierarchical import compare_with_flat
from vidx.hn import HierarchicalNorm
from vidx.hn.evaluation import measure_fpr95
from vidx.hn.mining import list_photos, mine_patches, read_photo
from vidx.hn.network import Network, NetworkConfig, compute_descriptors
from vidx.hn.patches import Patches, read_ubc, write_ubc
from vidx.hn.training import TrainingConfig, train_network

TRAINING_SCENES = ("seneca", "conch", "banana", "buddha")
TEST_SCENES = ("caliterra", "lund", "brighton")
SETTINGS = [(8, 32), (16, 8)]  # K and 1 / alpha
ROW_COUNT, QUERY_COUNT, MAX_KEYPOINTS = 500_000, 1000, 6000

Transform = Callable[[Vectors], Vectors]


def list_scene_photos(scenes: tuple[str, ...]) -> list[Path]:
    return [path for scene in scenes for path in list_photos(overlap.get_photo_root() / scene)]


def load_mined_patches(scenes: tuple[str, ...]) -> Patches:
    directory = CACHE_DIRECTORY / "patches" / "-".join(scenes)
    if not directory.exists():
        write_ubc(mine_patches(list_scene_photos(scenes), print), directory)
    return read_ubc(directory)


def sample_search_patches() -> list[Any]:
    """Returns base and query patches of the test scenes. Every 20th photo gives queries only."""
    patches_by_photo = [
        read_photo(path, MAX_KEYPOINTS).patches for path in list_scene_photos(TEST_SCENES)
    ]
    rng = np.random.default_rng(0)
    rows = np.concatenate([patches for i, patches in enumerate(patches_by_photo) if i % 20])
    return [
        rng.choice(pool, count, replace=False)
        for pool, count in [
            (rows, ROW_COUNT),
            (np.concatenate(patches_by_photo[::20]), QUERY_COUNT),
        ]
    ]


def append_hierarchical_norm(
    major_dims: int, inverse_alpha: int, transform: Transform
) -> Transform:
    return lambda vectors: HierarchicalNorm(major_dims, 1 / inverse_alpha)(
        torch.from_numpy(transform(vectors))
    ).numpy()


def fit_pca(sample: Vectors, dimension: int) -> Transform:
    axes = np.linalg.eigh(np.cov(sample, rowvar=False))[1][:, ::-1][:, :dimension]
    return lambda vectors: normalize_rows((vectors - sample.mean(0)) @ axes)


def measure_search(base: Vectors, queries: Vectors, setting: tuple[int, int] | None) -> list[str]:
    dataset = Dataset("descriptors", "ip", base, queries)
    vidx_seconds, faiss_seconds, evaluated_fraction = compare_with_flat(
        dataset, setting, checked_query_count=20, single_query_count=200
    )
    return [
        "1" if setting else "2",
        evaluated_fraction,
        format_microseconds(vidx_seconds),
        f"**{faiss_seconds / vidx_seconds:.0f}x**",
    ]


def run_benchmark() -> str:
    if "VIDX_BENCH_TFEAT" not in os.environ:
        raise SystemExit("This benchmark needs TFeat's weights: pass --tfeat tfeat-liberty.params")
    weights = Path(os.environ["VIDX_BENCH_TFEAT"])
    training, test = load_mined_patches(TRAINING_SCENES), load_mined_patches(TEST_SCENES)
    patch_sets = [training.pixels[::8], test.pixels, *sample_search_patches()]

    def describe_patch_sets(network: Any) -> list[Vectors]:
        torch.set_num_threads(2)
        return [compute_descriptors(network, pixels) for pixels in patch_sets]

    def fine_tune(
        major_dims: int, inverse_alpha: int, margin: float = TrainingConfig.margin
    ) -> list[Vectors]:
        torch.set_num_threads(2)
        network_config = NetworkConfig("tfeat", major_dims, 1 / inverse_alpha)
        return describe_patch_sets(
            train_network(
                training,
                CACHE_DIRECTORY / f"runs/{major_dims}-{margin}",
                network_config,
                weights,
                TrainingConfig(margin=margin),
                print,
            )
        )

    def measure_row(
        label: str,
        source: list[Vectors],
        transform: Transform = normalize_rows,
        setting: tuple[int, int] | None = None,
    ) -> list[str]:
        test_descriptors, base, queries = map(transform, source[1:])
        return [
            label,
            f"{measure_fpr95(test_descriptors, test):.4%}",
            *measure_search(base, queries, setting),
        ]

    pretrained = Network(NetworkConfig("tfeat", 0, 0))
    pretrained.load_backbone(weights)
    original = describe_patch_sets(pretrained.backbone)
    without_hn = min(
        fine_tune(0, 8),
        fine_tune(0, 8, margin=1),
        key=lambda descriptor_sets: measure_fpr95(descriptor_sets[1], test),
    )
    rows = [
        measure_row("Original TFeat", original),
        measure_row("Fine-tuned without HN", without_hn),
    ]
    for setting in SETTINGS:
        major_dims, name = setting[0], f"K = {setting[0]}, alpha = 1/{setting[1]}"
        rows += [
            measure_row(
                f"**{name}: fine-tuned with HN**", fine_tune(*setting), normalize_rows, setting
            ),
            measure_row(
                "HN afterwards, on the original",
                original,
                append_hierarchical_norm(*setting, normalize_rows),
                setting,
            ),
            measure_row(
                "HN afterwards, on the fine-tuned",
                without_hn,
                append_hierarchical_norm(*setting, normalize_rows),
                setting,
            ),
            measure_row(
                "The same after a PCA rotation",
                without_hn,
                append_hierarchical_norm(*setting, fit_pca(without_hn[0], 128)),
                setting,
            ),
            measure_row(
                f"PCA of the fine-tuned to {major_dims} values",
                without_hn,
                fit_pca(without_hn[0], major_dims),
            ),
        ]
    return format_markdown_table(
        [
            "Descriptor",
            "FPR@95",
            "hn-exact version",
            "Evaluated in full",
            "Per query",
            "Over Faiss `Flat`",
        ],
        rows,
    )
