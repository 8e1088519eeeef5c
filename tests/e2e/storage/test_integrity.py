"""Corruption, later formats, failing disks and read-only media."""

import hashlib
import os
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import (
    INDEX_FILES,
    VIDX_EXECUTABLE,
    assert_command_fails,
    execute_sql,
    flip_bit,
    get_asset_path,
    get_info,
    hash_directory,
    run_and_get_column,
    run_vidx,
    save_feature_sets,
    update_checksums,
)


def rewrite_asset(index, name, offset, replacement):
    """Changes a file, and stores it under its new hash as a writer would have."""
    data = bytearray(get_asset_path(index, name).read_bytes())
    data[offset : offset + len(replacement)] = replacement
    execute_sql(index, f"UPDATE segments SET {name} = ?", hashlib.sha256(data).hexdigest())
    update_checksums(index)
    get_asset_path(index, name).parent.mkdir(exist_ok=True)
    get_asset_path(index, name).write_bytes(data)


def test_files_are_named_by_their_hash(indexed_vectors):
    assert sorted(os.listdir("v")) == INDEX_FILES
    digests = hash_directory("v/assets")
    assert len(digests) == 2
    assert all(path == f"{digest[:2]}/{digest}" for path, digest in digests.items())


def test_verify_names_every_corrupt_file(base_vectors):
    run_vidx("add v base.npy -b test-trained")
    paths = [path for path in Path("v/assets").rglob("*") if path.is_file()]
    for path in paths:
        flip_bit(path, -1)
    messages = run_vidx("verify v", 3).stderr
    assert len(paths) > 7
    assert all(path.name in messages for path in paths)


def test_only_the_chunks_that_are_read_are_checked():
    vectors = np.eye(1024, dtype=np.float32)[:8]
    np.save("base.npy", vectors)
    run_vidx("add v base.npy -b hn-exact/1 -s hn-exact.normalize=true -s hn-exact.major_dims=8")
    flip_bit(get_asset_path("v", "feature_file"), 4096 * 8)
    np.save("first.npy", vectors[0])
    np.save("last.npy", vectors[7])
    assert run_and_get_column("query v first.npy -k 1", "id") == ["0"]
    assert_command_fails("query v last.npy -k 1", 3, "chunk")


@pytest.mark.parametrize("name", ["feature_file", "segment_file"])
def test_a_later_format_is_not_reported_as_corrupt(indexed_vectors, name):
    rewrite_asset("v", name, 8, b"\2")
    assert_command_fails("query v q.npy", 4, "version 2")
    assert_command_fails("verify v", 4, "version 2")


@pytest.mark.parametrize(
    ("offset", "replacement", "cause"),
    [
        (24, b"\1", "header"),
        (120, b"\1", "header"),
        (128 + 8, b"\x63", "posting 0"),
        (128 + 20, b"\1", "posting 0"),
        (128 + 4, b"\0\0\0", "stored items"),
    ],
)
def test_an_invalid_segment_with_a_valid_hash(offset, replacement, cause):
    save_feature_sets("sets", 3)
    run_vidx("add v sets -b orb-lsh/1")
    rewrite_asset("v", "segment_file", offset, replacement)
    assert cause in run_vidx("verify v", 3).stderr


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("PRAGMA user_version = 2", 4),
        ("DROP TABLE spans", 3),
        ("UPDATE segments SET items = 49", 3),
        ("UPDATE segments SET live = x'00'", 3),
        ("UPDATE segments SET live = x'0100000000000080'", 3),
        ("UPDATE state SET dimension = 4", 3),
        ("UPDATE settings SET value = 'ip' WHERE key = 'index.metric'", 3),
    ],
)
def test_an_invalid_catalog_with_valid_checksums(indexed_vectors, statement, status):
    execute_sql("v", statement)
    update_checksums("v")
    assert ("is corrupt" in run_vidx("verify v", status).stderr) == (status == 3)
    assert_command_fails("query v --all", status)


@pytest.mark.parametrize("orphan_id", [3, 6, 2**62])
def test_verify_finds_a_name_without_an_item(orphan_id):
    np.save("two.npy", np.eye(2))
    np.save("ids.npy", [7, 5])
    run_vidx("add v two.npy --ids ids.npy")
    execute_sql("v", "INSERT INTO labels (id, name) VALUES (5, 'valid'), (?, 'orphan')", orphan_id)
    update_checksums("v")
    assert f"refers to the id {orphan_id}," in run_vidx("verify v", 3).stderr


def test_verify_finds_two_items_with_one_id(base_vectors):
    np.save("one.npy", base_vectors[:1])
    np.save("ids.npy", [7])
    run_vidx("add v base.npy")
    run_vidx("add v one.npy --ids ids.npy --replace")
    execute_sql("v", "DELETE FROM removals")
    execute_sql("v", "UPDATE segments SET live = NULL")
    update_checksums("v")
    assert "two items have the id 7" in run_vidx("verify v", 3).stderr


def test_a_failed_write_leaves_the_index_unchanged(indexed_vectors):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    np.save("more.npy", np.ones((10_000, 5)))
    assert_command_fails("add v more.npy", 1, "File too large", preexec_fn=limit_file_size)


def test_compact_collects_orphans(indexed_vectors):
    before = hash_directory("v/assets")
    Path("v/assets/00").mkdir(exist_ok=True)
    Path("v/assets/00", "0" * 64).touch()
    Path("v/assets/incoming").touch()
    run_vidx("compact v")
    assert hash_directory("v/assets") == before


def test_a_copy_is_searchable_on_read_only_media(indexed_vectors):
    shutil.copytree("v", "copy?#%")
    subprocess.run(["chmod", "-R", "a-w", "copy?#%"], check=True)
    # Root may write anywhere unless it drops that capability.
    privilege_wrapper = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    before = hash_directory("copy?#%")
    results = [
        subprocess.run(
            [*privilege_wrapper, VIDX_EXECUTABLE, command, "copy?#%", "q.npy"],
            capture_output=True,
            text=True,
            check=False,
        )
        for command in ("query", "add")
    ]
    assert results[0].stdout == run_vidx("query v q.npy").stdout
    assert (results[1].returncode, hash_directory("copy?#%")) == (1, before)
    subprocess.run(["chmod", "-R", "u+w", "copy?#%"], check=True)


def test_lost_items_are_not_reported_as_added(indexed_vectors):
    get_asset_path("v", "feature_file").unlink()
    assert_command_fails("add v base.npy", 3, "missing")


def test_a_rejected_first_add_does_not_affect_a_concurrent_one(base_vectors):
    np.save("bad.npy", np.vstack([np.ones((20_000, 5)), np.full(5, np.nan)]))
    for attempt in range(20):
        with subprocess.Popen(
            [VIDX_EXECUTABLE, "add", f"v{attempt}", "bad.npy"], stderr=subprocess.DEVNULL
        ) as failing_add:
            run_vidx(f"add v{attempt} base.npy")
        assert failing_add.returncode == 1
        assert get_info(f"v{attempt}")["items"] == "50"
