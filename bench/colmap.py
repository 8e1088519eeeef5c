"""Compares orb-lsh/2 with COLMAP."""

import shutil
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pycolmap
import vidx
from data import CACHE_DIRECTORY, list_benchmark_photos, sample_rows
from harness import (
    ROUND_COUNT,
    VIDX_EXECUTABLE,
    format_markdown_table,
    measure_command_seconds,
    measure_seconds,
    reset_scratch_path,
    run_command,
)
from overlap import Results, find_neighbors, format_recall, get_photo_root, read_overlapping_pairs

VISUAL_WORD_COUNT = 32_768

pycolmap.logging.minloglevel = 2


def extract_sift(database: Path) -> None:
    database.unlink(missing_ok=True)
    pycolmap.extract_features(
        database, get_photo_root(), camera_mode=pycolmap.CameraMode.PER_FOLDER
    )


def train_vocabulary(database: Path) -> Path:
    """Trains on the photos themselves, COLMAP's best case. Faiss needs 39 rows per word."""
    path = CACHE_DIRECTORY / f"vocabulary-{VISUAL_WORD_COUNT}.bin"
    if not path.exists():
        with pycolmap.Database.open(database) as connection:
            descriptor_sets = [
                connection.read_descriptors(image.image_id)
                for image in connection.read_all_images()
            ]
        rows = sample_rows(
            np.vstack([descriptors.data for descriptors in descriptor_sets]), 40 * VISUAL_WORD_COUNT
        ).astype(np.float32)
        index = pycolmap.VisualIndex.create(128, 64)
        options = pycolmap.VisualIndex.BuildOptions(
            num_visual_words=VISUAL_WORD_COUNT, num_iterations=10, num_rounds=1
        )
        index.build(options, pycolmap.FeatureDescriptorsFloat(descriptor_sets[0].type, rows))
        index.write(path)
    return path


def retrieve_pairs(database: Path, tree: Path, results: Results) -> None:
    with pycolmap.Database.open(database) as connection:
        names = {image.image_id: image.name for image in connection.read_all_images()}
        options = pycolmap.VocabTreePairingOptions(num_images=16, vocab_tree_path=tree)
        for a, b in pycolmap.VocabTreePairGenerator(options, connection).all_pairs():
            if a != b:
                results.setdefault(names[a], []).append(names[b])


def benchmark_retrieval() -> str:
    database, photo_count = CACHE_DIRECTORY / "sift.db", len(list_benchmark_photos())
    extraction_seconds = measure_seconds(extract_sift, database)
    colmap_results: Results = {}
    retrieval_seconds = measure_seconds(
        retrieve_pairs, database, train_vocabulary(database), colmap_results
    )
    colmap_seconds = extraction_seconds + retrieval_seconds
    rounds = []
    for _ in range(ROUND_COUNT):
        path = reset_scratch_path()
        add_seconds, pairs_seconds = (
            measure_command_seconds("add", path, get_photo_root()),
            measure_command_seconds("pairs", path),
        )
        run_command(VIDX_EXECUTABLE, "compact", path)  # so that the rebuild copies no features
        rounds.append(
            (add_seconds + pairs_seconds, measure_command_seconds("rebuild", path) + pairs_seconds)
        )
    total_seconds, index_seconds = (min(column) for column in zip(*rounds, strict=True))
    vidx_recall = format_recall(find_neighbors(vidx.open(path), photo_count), get_photo_root())
    run_command(VIDX_EXECUTABLE, "rebuild", path, "-b", "orb-lsh/1")

    def format_per_photo(seconds: float) -> str:
        return f"{seconds / photo_count * 1e3:.1f}"

    rows = [
        [
            f"pycolmap {version('pycolmap')}",
            *format_recall(colmap_results, get_photo_root()),
            format_per_photo(colmap_seconds),
            format_per_photo(retrieval_seconds),
        ],
        [
            "`orb-lsh/2`",
            *vidx_recall,
            f"{format_per_photo(total_seconds)} (**{colmap_seconds / total_seconds:.0f}x**)",
            f"{format_per_photo(index_seconds)} (**{retrieval_seconds / index_seconds:.0f}x**)",
        ],
        [
            "`orb-lsh/1`",
            *format_recall(find_neighbors(vidx.open(path), photo_count), get_photo_root()),
            "",
            "",
        ],
    ]
    return format_markdown_table(
        [
            "",
            "Recall at 10",
            "Worst scene",
            "Photos to pairs, ms per photo",
            "Indexing and retrieval alone",
        ],
        rows,
    )


def count_registered_photos(database: Path, scene: str, pairs: Iterable[tuple[str, str]]) -> int:
    """Returns the number of photos in the largest model that COLMAP builds from `pairs`."""
    directory = reset_scratch_path("model")
    directory.mkdir()
    shutil.copy(database, directory / "database.db")
    with closing(sqlite3.connect(directory / "database.db")) as copy, copy:
        ids = dict(copy.execute("SELECT name, image_id FROM images"))
        selected_pair_ids = {pycolmap.image_pair_to_pair_id(ids[a], ids[b]) for a, b in pairs}
        excluded_rows = [
            row
            for row in copy.execute("SELECT pair_id FROM two_view_geometries")
            if row[0] not in selected_pair_ids
        ]
        copy.executemany("DELETE FROM two_view_geometries WHERE pair_id = ?", excluded_rows)
    names = [name for name in ids if name.startswith(f"{scene}/")]
    options = pycolmap.IncrementalPipelineOptions(
        image_names=names, random_seed=0, extract_colors=False
    )
    models = pycolmap.incremental_mapping(
        directory / "database.db", get_photo_root(), directory, options
    )
    return max((int(model.num_reg_images()) for model in models.values()), default=0)


def benchmark_reconstruction() -> str:
    database, rows = CACHE_DIRECTORY / "sift.db", []
    if not database.exists():
        extract_sift(database)
    for scene in ("caliterra", "seneca"):
        path, vidx_pairs_path, overlap_pairs_path = (
            reset_scratch_path(),
            reset_scratch_path("vidx-pairs.txt"),
            reset_scratch_path("overlap-pairs.txt"),
        )
        run_command(
            VIDX_EXECUTABLE, "add", path, get_photo_root() / scene, "--root", get_photo_root()
        )
        run_command(VIDX_EXECUTABLE, "pairs", path, "-o", vidx_pairs_path)
        overlap_pairs_path.write_text(
            "".join(
                f"{a} {b}\n"
                for a, b in read_overlapping_pairs(get_photo_root(), 0)
                if a.startswith(f"{scene}/")
            )
        )
        photo_count = len(vidx.open(path))
        row: list[object] = [scene, photo_count]
        for file in (vidx_pairs_path, overlap_pairs_path):
            pycolmap.match_image_pairs(
                database, pairing_options=pycolmap.ImportedPairingOptions(match_list_path=file)
            )
            pairs = [(a, b) for a, b in map(str.split, file.read_text().splitlines())]
            row += [
                f"{len(pairs):,} ({len(pairs) / (photo_count * (photo_count - 1) / 2):.0%})",
                count_registered_photos(database, scene, pairs),
            ]
            print(*row, flush=True)
        rows.append(row)
    return format_markdown_table(
        [
            "Scene",
            "Photos",
            "vidx's pairs",
            "Registered",
            "The overlap table's pairs",
            "Registered",
        ],
        rows,
    )
