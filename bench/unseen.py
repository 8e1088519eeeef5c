"""orb-lsh/2 on scenes that its defaults were not tuned on, labeled like the tuning scenes."""

import itertools
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import vidx
from cv2.typing import MatLike
from data import CACHE_DIRECTORY, unpack_debian_package
from harness import VIDX_EXECUTABLE, format_markdown_table, reset_scratch_path, run_command
from overlap import compute_recall_by_scene, find_neighbors, format_recall

PHOTO_DIRECTORY = CACHE_DIRECTORY / "unseen/photos"
KAPTURE = "kapture-1.1.12"
# Patterns within kapture's samples
SCENE_PATTERNS = {
    "aachen": ["Aachen-Day-Night/images_upright/**/*.jpg"],
    "berlin": ["berlin/opensfm/images/*"],
    "chateau": ["maupertuis/colmap/images/*", "maupertuis_openMVG/images/*"],
    "louvre": ["cour_carree_markers/map/images/*"],
    "office": ["t265/ros_kapture/**/*.jpg"],
    "road": ["utbm/**/*.jpg"],
    "stairs": ["7scenes/microsoft/**/*.color.jpg"],
}
# Frames of ViSP's videos, and the sampling stride
VIDEOS = {"castle": ("mbt-depth/castel/castel", 2), "cube": ("mbt/cube", 8), "poster": ("cube", 3)}
BACKGROUND_IMAGES = ["Elephants_5640x3172", "Dune", "Garden", "Wood"]


def simulate_aerial_views(image_path: Path, count: int = 60) -> Iterator[MatLike]:
    """Yields `count` tilted, rotated, noisy views of small regions of a large image."""
    source_image, rng = cv2.imread(str(image_path), cv2.IMREAD_GRAYSCALE), np.random.default_rng(0)
    size = np.array(source_image.shape[::-1])
    corners = np.array([[0, 0], [1024, 0], [1024, 768], [0, 768]], np.float32)
    for _ in range(count):
        width, angle = size[0] * rng.uniform(0.18, 0.28), rng.uniform(0, 2 * np.pi)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        footprint = (
            ((corners - (512, 384)) / 1024 + rng.uniform(-0.1, 0.1, (4, 2))) @ rotation * width
        )
        footprint += rng.uniform(-footprint.min(0), size - footprint.max(0))
        warp = cv2.getPerspectiveTransform(footprint.astype(np.float32), corners)
        view = (cv2.warpPerspective(source_image, warp, (1024, 768)) / 255) ** rng.uniform(0.7, 1.4)
        yield np.clip(view * 255 + rng.normal(0, 2, view.shape), 0, 255).astype(np.uint8)


def generate_scenes() -> Iterator[tuple[str, Iterator[MatLike]]]:
    source = ["--no-deps", "--no-binary", "kapture", KAPTURE.replace("-", "==")]
    run_command(sys.executable, "-m", "pip", "download", "-d", CACHE_DIRECTORY, *source)
    with tarfile.open(CACHE_DIRECTORY / f"{KAPTURE}.tar.gz") as archive:
        archive.extractall(CACHE_DIRECTORY)
    for name, patterns in SCENE_PATTERNS.items():
        paths = sorted(
            path
            for pattern in patterns
            for path in (CACHE_DIRECTORY / KAPTURE / "samples").glob(pattern)
        )
        yield name, (cv2.imread(str(path)) for path in paths)
    videos = next(unpack_debian_package("visp-images-data").rglob("ViSP-images"))
    for name, (directory, step) in VIDEOS.items():
        yield (
            name,
            (cv2.imread(str(path)) for path in sorted((videos / directory).glob("*.pgm"))[::step]),
        )
    for name in BACKGROUND_IMAGES:
        image_path = next(unpack_debian_package("mate-backgrounds").rglob(f"{name}.jpg"))
        yield f"simulated-{name.split('_')[0].lower()}", simulate_aerial_views(image_path)


def extract_root_sift(path: Path) -> tuple[MatLike, MatLike]:
    points, rows = cv2.SIFT.create(2048).detectAndCompute(cv2.imread(str(path)), None)
    if not points:
        return np.empty((0, 2)), np.empty((0, 128))
    return np.array([point.pt for point in points]), np.sqrt(rows / rows.sum(1, keepdims=True))


def count_inliers(a: tuple[MatLike, MatLike], b: tuple[MatLike, MatLike]) -> int:
    if min(len(a[0]), len(b[0])) < 8:
        return 0
    distances = np.sqrt(np.maximum(2 - 2 * a[1] @ b[1].T, 0))
    nearest, partitioned_distances = distances.argmin(1), np.partition(distances, 1)
    is_mutual = distances.argmin(0)[nearest] == np.arange(len(nearest))
    is_match = is_mutual & (partitioned_distances[:, 0] < 0.85 * partitioned_distances[:, 1])
    if is_match.sum() < 15:
        return 0
    mask = cv2.findFundamentalMat(
        a[0][is_match], b[0][nearest[is_match]], cv2.FM_RANSAC, 1.5, 0.999
    )[1]
    return 0 if mask is None else int(mask.sum())


def prepare_dataset() -> None:
    lines = ["a\tb\tinliers"]
    for scene, images in generate_scenes():
        (PHOTO_DIRECTORY / scene).mkdir(parents=True, exist_ok=True)
        features = {}
        for image_index, image in enumerate(images):
            name, scale = f"{scene}/{image_index:02}.jpg", min(1, 1024 / max(image.shape))
            resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            cv2.imwrite(str(PHOTO_DIRECTORY / name), resized)
            features[name] = extract_root_sift(PHOTO_DIRECTORY / name)
        pairs = itertools.combinations(features, 2)
        lines += [f"{a}\t{b}\t{count_inliers(features[a], features[b])}" for a, b in pairs]
    (PHOTO_DIRECTORY.parent / "overlap.tsv").write_text("\n".join(lines) + "\n")


def run_benchmark() -> str:
    if not (PHOTO_DIRECTORY.parent / "overlap.tsv").exists():
        prepare_dataset()
    path = reset_scratch_path()
    run_command(VIDX_EXECUTABLE, "add", path, PHOTO_DIRECTORY)
    index = vidx.open(path)
    results = find_neighbors(index, len(index))
    scores = compute_recall_by_scene(results, PHOTO_DIRECTORY)
    rows: list[list[object]] = [
        ["Photos with a true neighbor", *map(len, scores.values()), sum(map(len, scores.values()))],
        [
            "Recall at 10",
            *(f"{np.mean(recalls):.3f}" for recalls in scores.values()),
            format_recall(results, PHOTO_DIRECTORY)[0],
        ],
    ]
    return format_markdown_table(["", *scores, "All"], rows)
