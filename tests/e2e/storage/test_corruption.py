"""Bit flips, truncation and deletion of each kind of file, and what is recoverable afterwards."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import (
    assert_command_fails,
    execute_sql,
    flip_bit,
    get_asset_path,
    get_info,
    hash_directory,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
    save_feature_sets,
    update_checksums,
)

CORRUPTIONS = {
    "first byte": lambda path: flip_bit(path, 0),
    "version": lambda path: flip_bit(path, 9),
    "middle": lambda path: flip_bit(path, path.stat().st_size // 2),
    "last byte": lambda path: flip_bit(path, -1),
    "truncated": lambda path: os.truncate(path, path.stat().st_size - 1),
    "extended": lambda path: os.truncate(path, path.stat().st_size + 1),
    "start zeroed": lambda path: path.write_bytes(bytes(4100) + path.read_bytes()[4100:]),
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": Path.unlink,
}

ROWS = np.random.default_rng(0).standard_normal((300, 64)).astype(np.float32)


def list_corrupt_items(path):
    result = run_vidx("verify v --format tsv", 3)
    assert path.name in result.stderr
    return [tuple(line.split("\t")) for line in result.stdout.splitlines()[1:]]


@pytest.mark.parametrize(
    ("backend", "column_name"),
    [
        ("hn-exact", "segment_file"),
        ("orb-lsh/1", "segment_file"),
        ("orb-lsh/2", "segment_file"),
        ("ivfpq -s ivfpq.nlist=4", "segment_file"),
        ("ivfpq -s ivfpq.nlist=4", "model"),
    ],
)
def test_rebuild_restores_a_segment_or_a_model(backend, column_name):
    save_feature_sets("sets", 4)
    np.save("rows.npy", ROWS[:, :8])
    run_vidx(f"add v {'sets' if 'orb' in backend else 'rows.npy'} -b {backend}")
    expected_files, expected_results = (
        hash_directory("v/assets"),
        run_and_parse_tsv("query v --id 0"),
    )
    for corrupt in CORRUPTIONS.values():
        path = get_asset_path("v", column_name)
        corrupt(path)
        assert list_corrupt_items(path) == []
        assert_command_fails("query v --id 0", 3, path.name)
        run_vidx("rebuild v")
        assert hash_directory("v/assets") == expected_files
    assert run_and_parse_tsv("query v --id 0") == expected_results


@pytest.fixture
def two_segments():
    """The first has explicit ids, names and a removed item; the second has auto-increment ids."""
    np.save("first.npy", ROWS[:200])
    np.save("second.npy", ROWS[200:])
    np.save("ids.npy", np.arange(200)[::-1] * 3)
    Path("names.txt").write_text("\n".join(f"row {i}" for i in range(200)))
    run_vidx("add v first.npy --ids ids.npy --names names.txt -b flat -s index.maintenance=manual")
    run_vidx("add v second.npy")
    run_vidx("remove v 597")
    return [(str(597 - 3 * i), f"row {i}") for i in range(200)]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_data_file_loses_only_its_own_items(two_segments, corruption):
    path = get_asset_path("v", "feature_file")
    chunk = path.stat().st_size // 2 // 4096 - 1  # of the item data; 16 rows each
    CORRUPTIONS[corruption](path)
    lost = {
        "middle": two_segments[chunk * 16 :][:16],
        "start zeroed": two_segments[1:16],
        "emptied": two_segments[1:],
        "deleted": two_segments[1:],
    }.get(corruption, [])
    assert list_corrupt_items(path) == lost[::-1]
    assert_command_fails("query v second.npy", 3, path.name, "vidx verify")
    assert_command_fails("rebuild v -b hn-exact", 3, path.name)
    assert_command_fails("compact v", 3, path.name)
    assert run_and_get_column("remove v --damaged", "name") == [name for _, name in lost[::-1]]
    run_vidx("verify v")
    remaining_rows = [int(name[4:]) for _, name in two_segments[1:] if (_, name) not in lost]
    ids = [597 - 3 * row for row in remaining_rows] + list(range(598, 698))
    assert get_info("v")["items"] == str(len(ids))
    run_vidx(f"get v {' '.join(map(str, ids))} -o remaining.npy")
    assert (np.load("remaining.npy") == ROWS[[*remaining_rows, *range(200, 300)]]).all()


@pytest.mark.usefixtures("two_segments")
def test_restoring_a_file_loses_nothing():
    path = get_asset_path("v", "feature_file", 1)
    path.rename("copy")
    assert list_corrupt_items(path) == [(str(i), "") for i in range(598, 698)]
    Path("copy").rename(path)
    assert run_and_parse_tsv("remove v --damaged") == []
    assert get_info("v")["items"] == "299"


def test_lost_ids_are_known_after_a_merge_and_a_rebuild(two_segments):
    run_vidx("compact v")
    run_vidx("rebuild v -b hn-exact")
    path = get_asset_path("v", "feature_file")
    path.unlink()
    assert list_corrupt_items(path) == two_segments[:0:-1] + [(str(i), "") for i in range(598, 698)]


def test_a_corrupt_data_file_and_a_missing_model():
    np.save("rows.npy", ROWS)
    run_vidx("add v rows.npy -b ivfpq -s ivfpq.nlist=4")
    flip_bit(get_asset_path("v", "feature_file"), 4096)
    get_asset_path("v", "model").unlink()
    assert "are removed" in run_vidx("remove v --damaged", 3).stderr
    run_vidx("rebuild v")
    run_vidx("verify v")
    assert get_info("v")["items"] == "284"


@pytest.mark.parametrize(
    ("offset", "lost_count"), [(40, 0), (2000, 0), (-1, 0), (128 + 8, 4), (128 + 32, 4)]
)
def test_feature_sets_need_their_counts(offset, lost_count):
    save_feature_sets("sets", 4)
    run_vidx("add v sets")
    before = hash_directory("v/assets")
    flip_bit(get_asset_path("v", "feature_file"), offset)
    assert len(run_and_parse_tsv("remove v --damaged")) == lost_count
    assert hash_directory("v/assets") == ({} if lost_count else before)


@pytest.mark.usefixtures("photos")
def test_lost_photos_can_be_added_again():
    run_vidx("add v photos")
    before = run_and_get_column("query v --name a/1.jpg -k 1", "name")
    flip_bit(get_asset_path("v", "feature_file"), 5000)
    assert run_and_get_column("remove v --damaged", "name") == ["a/1.jpg"]
    assert "Added 1 item;" in run_vidx("add v photos").stderr
    assert run_and_get_column("query v --name a/1.jpg -k 1", "name") == before


@pytest.mark.parametrize("corruption", ["first byte", "emptied", "deleted"])
@pytest.mark.usefixtures("indexed_vectors")
def test_a_corrupt_catalog_is_never_replaced(corruption):
    CORRUPTIONS[corruption](Path("v/catalog.db"))
    assert "catalog.db" in run_vidx("verify v", 3).stderr
    for command_line in (
        "query v q.npy",
        "add v q.npy",
        "compact v",
        "rebuild v",
        "remove v --damaged",
    ):
        assert_command_fails(command_line, 3, "catalog.db")


@pytest.mark.usefixtures("indexed_vectors")
def test_catalog_corruption_is_not_attributed_to_a_valid_file():
    name = get_asset_path("v", "feature_file").name.encode()
    catalog = Path("v/catalog.db")
    flip_bit(catalog, catalog.read_bytes().index(name))
    for command_line in ("remove v --damaged", "compact v"):
        assert_command_fails(command_line, 3, "catalog.db", "checksum")


def test_each_hash_block_of_a_large_segment_file_is_verified():
    np.save("rows.npy", np.random.default_rng(0).integers(0, 256, (4000, 5000), np.uint8))
    run_vidx("add v rows.npy")
    path, hash_block_bytes = get_asset_path("v", "segment_file"), 8 << 20
    [(checkpoints,)] = execute_sql("v", "SELECT waypoints FROM segments")
    assert len(checkpoints) == 64
    for offset in (hash_block_bytes - 1, hash_block_bytes, -1):
        flip_bit(path, offset)
        assert_command_fails("query v --id 0", 3, path.name, "SHA-256")
        flip_bit(path, offset)
    assert len(run_and_parse_tsv("query v --id 0")) == 10
    for invalid_checkpoints, cause in [
        (checkpoints[::-1], "SHA-256"),
        (checkpoints[:32], "checkpoint"),
    ]:
        execute_sql("v", "UPDATE segments SET waypoints = ?", invalid_checkpoints)
        update_checksums("v")
        assert_command_fails("query v --id 0", 3, cause)
