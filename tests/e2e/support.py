"""Helpers that run the built `vidx` command, inspect indexes and generate inputs."""

import hashlib
import os
import shlex
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

BUILD_DIRECTORY = Path(os.environ["VIDX_BUILD"])
VIDX_EXECUTABLE = BUILD_DIRECTORY / "cli/vidx"
SOURCE_DIRECTORY = Path(__file__).resolve().parents[2]
INDEX_FILES = ["assets", "catalog.db", "commit.mark", "mirror.db"]
IS_SANITIZED = b"__asan_init" in VIDX_EXECUTABLE.read_bytes()


def run_vidx_unchecked(command_line, env=None, **options):
    return subprocess.run(
        [VIDX_EXECUTABLE, *shlex.split(command_line)],
        capture_output=True,
        text=True,
        errors="surrogateescape",
        env=os.environ | (env or {}),
        check=False,
        **options,
    )


def run_vidx(command_line, status=0, **options):
    result = run_vidx_unchecked(command_line, **options)
    assert result.returncode == status, result.stderr
    return result


def run_shell_script(script, install_prefix):
    """Runs `script` in Bash with `install_prefix` on PATH, and returns its stdout."""
    # Prepending sys.executable's directory to PATH could shadow the build's compiler and Meson.
    script = f'python3() {{ {shlex.quote(sys.executable)} "$@"; }}\n{script}'
    environment = os.environ | {
        "PATH": f"{install_prefix / 'bin'}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(next(install_prefix.rglob("pkgconfig"))),
    }
    for name in ("LD_LIBRARY_PATH", "VIDX_PLUGIN_PATH"):
        environment.pop(name, None)
    result = subprocess.run(
        ["bash", "-euc", script], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_and_parse_tsv(command_line, **options):
    header, *rows = run_vidx(f"{command_line} --format tsv", **options).stdout.split("\n")[:-1]
    return [dict(zip(header.split("\t"), row.split("\t"), strict=True)) for row in rows]


def run_and_get_column(command_line, name, **options):
    return [row[name] for row in run_and_parse_tsv(command_line, **options)]


def get_info(index):
    return {row["name"]: row["value"] for row in run_and_parse_tsv(f"info {index}")}


def hash_directory(directory="."):
    """Maps the relative path of each file under `directory` to its SHA-256."""
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {
        str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
    }


def assert_command_fails(command_line, status, *fragments, **options):
    """Asserts exit `status`, one line on stderr that has all `fragments`, and no changed file."""
    before = hash_directory(), sorted(os.listdir())
    result = run_vidx(command_line, status, **options)
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1, result.stderr
    for fragment in fragments:
        assert fragment in result.stderr
    assert (hash_directory(), sorted(os.listdir())) == before
    return result.stderr


def execute_sql(index, statement, *values):
    with closing(sqlite3.connect(f"{index}/catalog.db")) as catalog, catalog:
        return catalog.execute(statement, values).fetchall()


def compute_checksum(*values):
    """Returns the row checksum of `values`, as docs/formats.md defines it."""
    data = b""
    for value in values:
        if isinstance(value, int | float):
            data += struct.pack(*(("<Bq", 1) if isinstance(value, int) else ("<Bd", 2)), value)
        else:
            encoded = value.encode() if isinstance(value, str) else value or b""
            type_tag = {str: 3, bytes: 4}.get(type(value), 5)
            data += struct.pack("<BQ", type_tag, len(encoded)) + encoded
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


def update_checksums(index):
    """Recomputes the checksum of every catalog row."""
    with closing(sqlite3.connect(f"{index}/catalog.db")) as catalog, catalog:
        catalog.create_function("checksum", -1, compute_checksum)
        for (name,) in catalog.execute("SELECT name FROM sqlite_schema").fetchall():
            columns = [row[1] for row in catalog.execute(f"PRAGMA table_info({name})")]
            if "checksum" in columns:
                columns.remove("checksum")
                catalog.execute(f"UPDATE {name} SET checksum = checksum({', '.join(columns)})")


def get_asset_path(index, column_name, segment_index=0):
    """Returns the path of the file that `column_name` of a row of `segments` refers to."""
    digest = execute_sql(index, f"SELECT {column_name} FROM segments ORDER BY id")[segment_index][0]
    return Path(index, "assets", digest[:2], digest)


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def list_simd_levels():
    levels = ["scalar", "avx2", "avx512", "avx512vbmi", "neon"]
    # An unsupported level is a usage error (2), which precedes the missing index (1).
    return [
        level
        for level in levels
        if run_vidx_unchecked("info absent", env={"VIDX_SIMD": level}).returncode == 1
    ]


def assert_deterministic(configurations, add_arguments, query_arguments):
    """Builds and queries an index for each (thread count, SIMD level) in `configurations`.

    Returns the file hashes and the results, which must be the same for all of them.
    """
    outcomes = []
    for threads, level in configurations:
        index, env = f"{level}-{threads}", {"VIDX_SIMD": level}
        for add in add_arguments:
            run_vidx(f"add {index} {add} --threads {threads}", env=env)
        results = run_and_parse_tsv(f"query {index} {query_arguments} --threads {threads}", env=env)
        outcomes.append((hash_directory(f"{index}/assets"), results))
        assert outcomes[-1] == outcomes[0], f"{level} on {threads} threads differs"
    return outcomes[0]


def has_plugin(name):
    return (BUILD_DIRECTORY / f"plugins/{name}.so").exists()


def require_json():
    if run_vidx_unchecked("plugin list --format json").returncode:
        pytest.skip("built without JSON output")


def save_feature_sets(directory, count, feature_count=20):
    """Saves `count` feature sets sampled from one vocabulary, so that their LSH keys collide."""
    rng = np.random.default_rng(1)
    vocabulary = rng.integers(0, 256, (count * feature_count // 4 + 1, 32), dtype=np.uint8)
    Path(directory).mkdir()
    for i in range(count):
        np.save(
            f"{directory}/{i:04}.npy", vocabulary[rng.integers(0, len(vocabulary), feature_count)]
        )


def draw_scene(seed, shift=0, path=None):
    """Returns a 400 x 300 crop, at x = `shift`, of random triangles. Saves it to `path`, if set."""
    rng = np.random.default_rng(seed)
    canvas = Image.new("RGB", (500, 300))
    draw = ImageDraw.Draw(canvas)
    for _ in range(900):
        corners = rng.integers(0, (500, 300)) + rng.integers(-25, 25, (3, 2))
        draw.polygon(corners.ravel().tolist(), fill=tuple(rng.integers(0, 256, 3).tolist()))
    image = canvas.crop((shift, 0, shift + 400, 300))
    if path:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=92)
    return image
