"""Times complete commands on photos and requests to `vidx serve`, at several index sizes."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from urllib.request import Request, urlopen

from data import list_benchmark_photos
from harness import (
    ROUND_COUNT,
    VIDX_EXECUTABLE,
    format_markdown_table,
    format_milliseconds,
    measure_command_seconds,
    measure_seconds,
    reset_scratch_path,
)
from views import generate_views

SIZES = (4, 400, 4000)


def measure_commands(index: Path, directory: Path, photo: Path) -> Iterator[tuple[str, float]]:
    cases: list[tuple[str, int, list[object]]] = [
        ("`add`", 1, ["add", directory]),
        ("`add` again", ROUND_COUNT, ["add", directory]),
        ("`info`", ROUND_COUNT, ["info"]),
        ("`get`", ROUND_COUNT, ["get", 0]),
        ("`query --id`", ROUND_COUNT, ["query", "--id", 0]),
        ("`query PHOTO`", ROUND_COUNT, ["query", photo]),
        ("`pairs`", 1, ["pairs"]),
        ("`verify`", 1, ["verify"]),
        ("`remove`", 1, ["remove", 1]),
        ("`compact`", 1, ["compact"]),
        ("`rebuild`", 1, ["rebuild"]),
    ]
    for name, round_count, (subcommand, *arguments) in cases:
        yield (
            name,
            min(measure_command_seconds(subcommand, index, *arguments) for _ in range(round_count)),
        )


def measure_requests(index: Path, photo: Path) -> Iterator[tuple[str, float]]:
    def fetch(url: str, body: bytes | None) -> None:
        with urlopen(Request(url, body, {"Authorization": f"Bearer {token}"})) as response:
            response.read()

    with subprocess.Popen(
        [VIDX_EXECUTABLE, "serve", index, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            urls = (url for line in server.stderr or [] for url in re.findall(r"http\S+", line))
            base_url, _, token = next(urls).partition("?token=")
            token = unquote(token)
            for endpoint in ("items", "thumbnail?id=0", "find_similar?id=0", "search_by_image"):
                body = photo.read_bytes() if endpoint == "search_by_image" else None
                elapsed = min(
                    measure_seconds(fetch, f"{base_url}api/{endpoint}", body)
                    for _ in range(ROUND_COUNT)
                )
                yield f"`serve`: `{endpoint.partition('?')[0]}`", elapsed
        finally:
            server.terminate()


def run_benchmark() -> str:
    photos = list_benchmark_photos()
    photos += sorted(generate_views(max(SIZES) - len(photos), mirrored=True).iterdir())
    rows: dict[str, list[str]] = {}
    for size in SIZES:
        index, directory = reset_scratch_path(), reset_scratch_path("photos")
        directory.mkdir()
        for photo_index, path in enumerate(photos[:size]):
            (directory / f"{photo_index:04}.jpg").symlink_to(path.resolve())
        for name, elapsed in (
            *measure_commands(index, directory, photos[0]),
            *measure_requests(index, photos[0]),
        ):
            rows.setdefault(name, [name]).append(format_milliseconds(elapsed))
    return format_markdown_table(
        ["Milliseconds", *(f"{size:,} photos" for size in SIZES)], rows.values()
    )
