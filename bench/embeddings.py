"""Compares extract-onnx with the `transformers` pipeline on ONNX Runtime."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import overlap
import torch
import transformers
import vidx
from data import CACHE_DIRECTORY, Vectors, list_benchmark_photos, normalize_rows
from export import create_random_clip, export_model
from harness import (
    VIDX_EXECUTABLE,
    format_markdown_table,
    measure_seconds,
    reset_scratch_path,
    run_command,
)
from PIL import Image
from transformers.image_utils import load_image

EXAMPLE_CONFIG = Path(__file__).resolve().parents[1] / "examples/photos-by-meaning.ini"
THREAD_COUNT, ROUND_COUNT, LARGE_PHOTO_COUNT = 2, 2, 64


@cache
def export_cached_model(name: str) -> Path:
    directory = CACHE_DIRECTORY / "models" / name
    if not (directory / "onnx").exists():
        hub_name = "facebook/dinov2-small"
        parts = (
            create_random_clip()
            if name == "clip"
            else (
                transformers.AutoModel.from_pretrained(hub_name),
                transformers.AutoProcessor.from_pretrained(hub_name),
            )
        )
        export_model(*parts, directory)
    return directory


def generate_large_photos() -> list[Path]:
    """Returns 12-megapixel mosaics of 16 photos each, with full detail throughout."""
    paths = [
        CACHE_DIRECTORY / f"mosaics/{photo_index:02}.jpg"
        for photo_index in range(LARGE_PHOTO_COUNT)
    ]
    sources = itertools.cycle(list_benchmark_photos())
    for path in paths:
        if not path.exists():
            mosaic = Image.new("RGB", (4032, 3024))
            for y, x in itertools.product(range(0, 3024, 756), range(0, 4032, 1008)):
                mosaic.paste(Image.open(next(sources)).resize((1008, 756)), (x, y))
            path.parent.mkdir(exist_ok=True)
            mosaic.save(path, quality=92)
    return paths


def create_session(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options)


def run_pipeline(directory: Path, paths: list[Path], shares_batches: bool) -> Vectors:
    """With `shares_batches`, all threads work on each batch. Otherwise each has its own batch."""
    torch.set_num_threads(1)
    processor = transformers.AutoImageProcessor.from_pretrained(directory)
    graph = create_session(
        next(directory.glob("onnx/[vm]*")), THREAD_COUNT if shares_batches else 1
    )

    def prepare(path: Path) -> Any:
        return processor(load_image(str(path)), return_tensors="np")["pixel_values"]

    def embed(batch: list[Path]) -> Any:
        pixels = list((pool.map if shares_batches else map)(prepare, batch))
        output = graph.run(None, {"pixel_values": np.concatenate(pixels)})[0]
        return output[:, 0] if output.ndim == 3 else output

    size = 16 if shares_batches else 8
    batches = [paths[first : first + size] for first in range(0, len(paths), size)]
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        vectors = np.concatenate(list((map if shares_batches else pool.map)(embed, batches)))
    return normalize_rows(vectors)


def build_photo_index(directory: Path, paths: list[Path]) -> vidx.Index:
    index = vidx.create(
        reset_scratch_path(),
        None,
        {"extract.model": directory},
        config=EXAMPLE_CONFIG,
        threads=THREAD_COUNT,
    )
    index.add(paths)
    return index


def measure_best_times(functions: list[Callable[[], Any]]) -> tuple[list[float], list[Any]]:
    """Returns the best time and the last result of each of `functions`."""
    results: list[Any] = [None] * len(functions)

    def run_function(function_index: int) -> None:
        results[function_index] = functions[function_index]()

    times = [
        [measure_seconds(run_function, function_index) for function_index in range(len(functions))]
        for _ in range(ROUND_COUNT)
    ]
    return np.min(times, axis=0).tolist(), results


def measure_add(name: str, paths: list[Path]) -> list[str]:
    directory = export_cached_model(name)
    (vidx_seconds, *pipeline_times), (index, expected, _) = measure_best_times(
        [
            lambda: build_photo_index(directory, paths),
            lambda: run_pipeline(directory, paths, shares_batches=False),
            lambda: run_pipeline(directory, paths, shares_batches=True),
        ]
    )
    cosines = (index.get(range(len(paths))) * expected).sum(1)
    times = [f"{time / len(paths) * 1000:.1f}" for time in (vidx_seconds, min(pipeline_times))]
    return [*times, f"**{min(pipeline_times) / vidx_seconds:.2f}x**", f"{cosines.min():.5f}"]


def benchmark_add() -> str:
    photo_sets = {"1,024 px": list_benchmark_photos(), "12 megapixels": generate_large_photos()}
    rows = [
        [label, f"{len(paths)} of {size}", *measure_add(name, paths)]
        for name, label in [("clip", "CLIP ViT-B/32"), ("dinov2", "DINOv2-small")]
        for size, paths in photo_sets.items()
    ]
    return format_markdown_table(
        ["Model", "Photos", "vidx, ms per photo", "Pipeline", "Speed-up", "Lowest cosine"], rows
    )


def benchmark_text_queries() -> str:
    directory = export_cached_model("clip")
    index = build_photo_index(directory, list_benchmark_photos()[:64])
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    sentences = [f"a photo of {count} dogs on a beach" for count in range(100)]
    graphs = [
        create_session(directory / "onnx/text_model.onnx", threads) for threads in (1, THREAD_COUNT)
    ]

    def embed(graph: Any) -> list[Any]:
        return [
            graph.run(None, dict(tokenizer(sentence, return_tensors="np")))
            for sentence in sentences
        ]

    times, _ = measure_best_times(
        [
            lambda: [index.search(text=sentence) for sentence in sentences],
            lambda: embed(graphs[0]),
            lambda: embed(graphs[1]),
        ]
    )
    (cold_start_seconds,), _ = measure_best_times(
        [lambda: run_command(VIDX_EXECUTABLE, "query", index.info()["path"], "--text", "a dog")]
    )
    return format_markdown_table(
        [
            "vidx, ms per sentence",
            "Pipeline, one thread",
            "Two threads",
            "`vidx query --text`, from its start",
        ],
        [
            [
                *(f"{time / len(sentences) * 1000:.1f}" for time in times),
                f"{cold_start_seconds * 1000:.0f}",
            ]
        ],
    )


def benchmark_scene_retrieval() -> str:
    results = overlap.find_neighbors(
        build_photo_index(export_cached_model("dinov2"), list_benchmark_photos()),
        len(list_benchmark_photos()),
    )
    is_same_scene = np.array(
        [
            [neighbor_name.split("/")[0] == name.split("/")[0] for neighbor_name in neighbor_names]
            for name, neighbor_names in results.items()
        ]
    )
    return format_markdown_table(
        [
            "First result in the same scene",
            "All ten",
            "Recall at 10 of overlapping photos",
            "In the worst scene",
        ],
        [
            [
                f"{is_same_scene[:, 0].mean():.3f}",
                f"{is_same_scene.mean():.3f}",
                *overlap.format_recall(results, overlap.get_photo_root()),
            ]
        ],
    )
