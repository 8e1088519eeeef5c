"""The benchmarks' data sets, generated once and cached. Queries and base share no source."""

import gzip
import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Split = tuple[Vectors, Vectors]  # the base and the queries

CACHE_DIRECTORY = Path(os.environ["VIDX_BENCH_CACHE"])
QUERY_COUNT = 1000
REAL_DATASETS = ("sift", "fashion-mnist", "resnet", "minilm")


@dataclass
class Dataset:
    name: str
    metric: str
    base: Vectors
    queries: Vectors

    @property
    def base_path(self) -> Path:
        return CACHE_DIRECTORY / f"{self.name}.base.npy"

    @property
    def queries_path(self) -> Path:
        return CACHE_DIRECTORY / f"{self.name}.queries.npy"


def list_benchmark_photos() -> list[Path]:
    directory = os.environ.get("VIDX_BENCH_PHOTOS")
    if not directory:
        raise SystemExit("This benchmark needs a directory of about 400 photos: pass --photos DIR")
    return sorted(path for path in Path(directory).rglob("*") if path.suffix.lower() == ".jpg")


def split_photos() -> tuple[list[Path], list[Path]]:
    paths = list_benchmark_photos()
    return [path for i, path in enumerate(paths) if i % 20], paths[::20]


def sample_rows(rows: NDArray[Any], count: int) -> NDArray[Any]:
    """Returns a seeded sample of `count` rows, in their original order."""
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))]


def normalize_rows(rows: NDArray[Any]) -> Vectors:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)


def unpack_debian_package(package: str) -> Path:
    directory = CACHE_DIRECTORY / package
    if not directory.exists():
        subprocess.run(["apt-get", "download", "-qq", package], cwd=CACHE_DIRECTORY, check=True)
        archive = next(CACHE_DIRECTORY.glob(f"{package}_*.deb"))
        subprocess.run(["dpkg-deb", "-x", archive, directory], check=True)
        archive.unlink()
    return directory


def generate_sift() -> Split:
    import cv2

    detector = cv2.SIFT.create(contrastThreshold=0.02)

    def extract_descriptors(paths: list[Path], count: int) -> Vectors:
        images = (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths)
        descriptor_sets = (detector.detectAndCompute(image, None)[1] for image in images)
        return sample_rows(np.vstack([rows for rows in descriptor_sets if rows is not None]), count)

    base, queries = split_photos()
    return extract_descriptors(base, 1_000_000), extract_descriptors(queries, QUERY_COUNT)


def generate_rootsift() -> Split:
    source = load_dataset("sift")
    base, queries = (
        np.sqrt(rows / rows.sum(1, keepdims=True)) for rows in (source.base, source.queries)
    )
    return base, queries


def generate_fashion_mnist() -> Split:
    directory = unpack_debian_package("dataset-fashion-mnist")

    def read_images(prefix: str) -> Vectors:
        content = gzip.decompress(next(directory.rglob(f"{prefix}-images*")).read_bytes())
        return np.frombuffer(content, np.uint8, offset=16).reshape(-1, 784).astype(np.float32)

    return read_images("train"), sample_rows(read_images("t10k"), QUERY_COUNT)


def generate_resnet() -> Split:
    import cv2
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    mean, deviation = (np.array(model.pretrained_cfg[key], np.float32) for key in ("mean", "std"))
    rng = np.random.default_rng(0)

    def generate_crops(path: Path, count: int) -> Iterator[NDArray[Any]]:
        image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        for side in rng.integers(64, 256, count):
            top, left = (rng.integers(0, extent - side) for extent in image.shape[:2])
            crop = image[top : top + side, left : left + side]
            yield cv2.resize(crop, (64, 64), interpolation=cv2.INTER_AREA)

    def embed_crops(paths: list[Path], count: int) -> Vectors:
        parts = []
        for path in paths:
            pixels = np.array(list(generate_crops(path, count // len(paths) + 1)), np.float32)
            with torch.inference_mode():
                batch = torch.from_numpy((pixels / 255 - mean) / deviation)
                parts.append(model(batch.permute(0, 3, 1, 2)).numpy())
        return sample_rows(np.vstack(parts), count)

    base, queries = split_photos()
    return embed_crops(base, 120_000), embed_crops(queries, QUERY_COUNT)


def generate_minilm() -> Split:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repository = "Xenova/all-MiniLM-L6-v2"
    model = onnxruntime.InferenceSession(hf_hub_download(repository, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    files = sorted(unpack_debian_package("wordnet-base").rglob("data.*"))
    lines = (line for path in files for line in path.read_text().splitlines())
    glosses = sorted({line.split(" | ")[1].strip() for line in lines if " | " in line})
    selected_indices = np.random.default_rng(0).permutation(len(glosses))[: 100_000 + QUERY_COUNT]
    tokenizer.no_padding()
    encodings = tokenizer.encode_batch([glosses[i] for i in selected_indices])
    tokens = [encoding.ids for encoding in encodings]
    lengths = np.array([len(ids) for ids in tokens])
    vectors = np.empty((len(tokens), 384), np.float32)
    for length in np.unique(lengths):  # equal lengths need no padding
        same_length_rows = np.flatnonzero(lengths == length)
        for rows in np.array_split(same_length_rows, len(same_length_rows) // 64 + 1):
            ids = np.array([tokens[row] for row in rows])
            feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            vectors[rows] = model.run(None, feed)[0].mean(1)
    return vectors[QUERY_COUNT:], vectors[:QUERY_COUNT]


def generate_noise() -> Split:
    vectors = np.random.default_rng(0).standard_normal((200_000 + QUERY_COUNT, 128), np.float32)
    return vectors[QUERY_COUNT:], vectors[:QUERY_COUNT]


DATASET_GENERATORS: dict[str, tuple[str, Callable[[], Split]]] = {
    "sift": ("l2", generate_sift),
    "rootsift": ("l2", generate_rootsift),
    "fashion-mnist": ("l2", generate_fashion_mnist),
    "resnet": ("cosine", generate_resnet),
    "minilm": ("cosine", generate_minilm),
    "noise": ("l2", generate_noise),
}


def load_or_generate(name: str, metric: str, generate: Callable[[], Split]) -> Dataset:
    empty = np.empty(0, np.float32)
    dataset = Dataset(name, metric, empty, empty)
    if not dataset.queries_path.exists():
        print(f"Preparing {name}", flush=True)
        base, queries = generate()
        np.save(dataset.base_path, base)
        np.save(dataset.queries_path, queries)
    dataset.base, dataset.queries = np.load(dataset.base_path), np.load(dataset.queries_path)
    return dataset


def load_dataset(name: str) -> Dataset:
    return load_or_generate(name, *DATASET_GENERATORS[name])
