"""Backups, including during concurrent writes.

Set VIDX_TEST_BACKUPS=200 to lengthen the test with a concurrent writer.
"""

import os
import shutil
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest
import vidx
from support import assert_raises_error, generate_rows, list_assets, read_items, run_in_child

BACKUP_COUNT = int(os.environ.get("VIDX_TEST_BACKUPS", 30))


@pytest.fixture
def index():
    with vidx.create("index", "buffer-merge", {"buffer-merge.merge_threshold": 50}) as new_index:
        new_index.add(generate_rows(400), names=[f"row {i}" for i in range(400)], group="first")
        new_index.add(generate_rows(3, seed=1))
        new_index.remove([7])
        yield new_index


def check_backup(path, index):
    with vidx.open(path, readonly=True) as backup:
        backup.verify()
        assert read_items(backup) == read_items(index)


def test_a_backup_is_an_independent_index(index):
    report = index.backup("backup")
    assert (report["items"], report["reused_bytes"]) == (402, 0)
    check_backup("backup", index)
    assert all(path.stat().st_nlink == 1 for path in list_assets("backup"))
    shutil.rmtree("index")
    with vidx.open("backup") as backup:
        assert backup.add(generate_rows(1)).tolist() == [403]
        assert len(backup.search(generate_rows(1)[0], 500, group="first")[1]) == 399


def test_a_later_backup_copies_only_new_or_corrupt_files(index):
    first = index.backup("backup")
    index.add(generate_rows(2, seed=2))
    second = index.backup("backup")
    assert (second["copied_bytes"], second["reused_bytes"]) == (0, first["copied_bytes"])
    corrupt_file = list_assets("backup")[0]
    corrupt_file.write_bytes(b"x" + corrupt_file.read_bytes()[1:])
    assert index.backup("backup")["copied_bytes"] == corrupt_file.stat().st_size
    check_backup("backup", index)
    index.compact()
    index.backup("backup")
    assert [path.name for path in list_assets("backup")] == [
        path.name for path in list_assets("index")
    ]


def test_a_backup_on_another_file_system(index):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        index.backup(directory)
        check_backup(directory, index)


def test_a_corrupt_index_leaves_the_earlier_backup_intact(index):
    index.backup("backup")
    expected = read_items(index)
    known_files = list_assets("index")
    index.add(generate_rows(60, seed=3))
    new_file = max(set(list_assets("index")) - set(known_files), key=os.path.getsize)
    new_file.write_bytes(new_file.read_bytes()[:-1] + b"?")
    with assert_raises_error("corrupt", new_file.name):
        index.backup("backup")
    with vidx.open("backup") as backup:
        backup.verify()
        assert read_items(backup) == expected


def test_backup_overwrites_only_an_unmodified_backup_of_the_same_index(index):
    Path("documents").mkdir()
    Path("documents/thesis.txt").touch()
    with vidx.create("other") as other:
        other.add(generate_rows(5))
        other.backup("backup-of-other")
    index.backup("modified")
    with vidx.open("modified") as modified:
        modified.add(generate_rows(1))
    for destination in ("documents", "other", "backup-of-other", "modified"):
        with assert_raises_error("exists", destination):
            index.backup(destination)
    for destination in ("index", "index/inside"):
        with assert_raises_error("bad_config", "within the index"):
            index.backup(destination)
    assert not Path("index/inside").exists()


def test_a_restored_index_does_not_overwrite_a_later_backup(index):
    index.backup("earlier")
    index.add(generate_rows(1))
    index.backup("later")
    with (
        vidx.open("earlier") as restored,
        assert_raises_error("exists", "the index ends at change"),
    ):
        restored.backup("later")


def test_copies_of_a_private_index_are_private(index):
    os.chmod("index", 0o700)
    os.chmod("index/catalog.db", 0o600)
    index.add(generate_rows(1))
    index.backup("backup")
    os.mkdir("existing", 0o755)
    index.backup("existing")
    paths = ["backup", "existing", "backup/catalog.db", "backup/mirror.db", "index/mirror.db"]
    assert [stat.S_IMODE(os.stat(path).st_mode) & 0o077 for path in paths] == [0] * len(paths)


@pytest.mark.parametrize("backend", ["hn-exact", "buffer-merge"])
def test_backup_during_writes_contains_exactly_one_commit(backend):
    """Commit n replaces id block n % 8 with vectors of the value n, and names that contain n."""
    block_count, block_size = 8, 20

    def commit_block(target, commit_number):
        ids = np.arange(block_size) + commit_number % block_count * block_size
        names = [f"{commit_number} {i}" for i in ids]
        target.add(np.full((block_size, 4), commit_number), ids, names, replace=True)

    def write_forever():
        for commit_number in range(block_count, 1 << 24):
            commit_block(source, commit_number)
            if commit_number % 50 == 0:
                source.compact()

    settings = {"buffer-merge.merge_threshold": 70} if backend == "buffer-merge" else {}
    source = vidx.create("source", backend, settings)
    for commit_number in range(block_count):
        commit_block(source, commit_number)
    latest_commits = []
    with run_in_child(write_forever):
        for attempt in range(BACKUP_COUNT):
            path = f"backup-{attempt}" if attempt % 2 else "incremental"
            acknowledged = source.get(source.ids()).max()
            source.backup(path)
            with vidx.open(path, readonly=True) as backup:
                backup.verify()
                ids = backup.ids()
                commit_numbers = backup.get(ids)[:, 0].astype(int)
                assert backup.names(ids) == [
                    f"{number} {i}" for number, i in zip(commit_numbers, ids, strict=True)
                ]
            latest = commit_numbers.max()
            expected = np.arange(latest - block_count + 1, latest + 1).repeat(block_size)
            assert sorted(commit_numbers) == expected.tolist()
            assert latest >= acknowledged
            latest_commits.append(latest)
    assert latest_commits[-1] > latest_commits[0]
