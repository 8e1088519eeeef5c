"""A catalog that is corrupt or was rolled back, and what `repair` recovers."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import (
    VIDX_EXECUTABLE,
    assert_command_fails,
    execute_sql,
    flip_bit,
    get_asset_path,
    get_info,
    hash_directory,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
)

ROWS = np.random.default_rng(0).standard_normal((1500, 6)).astype(np.float32)
PAGE_BYTES = 4096
COMMANDS = [
    "info v",
    "query v --id 0",
    "get v 0",
    "add v first.npy",
    "remove v 0",
    "remove v --damaged",
    "compact v",
    "rebuild v",
    "pairs v",
    "backup v backup",
]


def add_rows(name, start, end, options=""):
    np.save(name, ROWS[start:end])
    Path(f"{name}.txt").write_text("\n".join(f"row {i}" for i in range(start, end)))
    run_vidx(f"add v {name}.npy --names {name}.txt --group {name} {options}")


def read_items():
    """Maps each item's id to its name and its score against a fixed query."""
    np.save("query.npy", np.ones(6))
    return {
        row["id"]: (row["name"], row["score"])
        for row in run_and_parse_tsv("query v query.npy -k 9999")
    }


def drop_history():
    """Leaves the files that version 0.1.0 wrote."""
    os.unlink("v/commit.mark")
    os.unlink("v/mirror.db")


def run_without_checkpoint(*command_lines):
    """Runs commands, and leaves their commits in the WAL as a killed process does."""
    with closing(sqlite3.connect("v/catalog.db")) as other_connection:
        other_connection.execute("SELECT * FROM state").fetchall()
        for command_line in command_lines:
            run_vidx(command_line)
        subprocess.run(["cp", "-a", "v", "killed"], check=True)
    shutil.rmtree("v")
    os.rename("killed", "v")


def find_root_page(name):
    return execute_sql("v", "SELECT rootpage FROM sqlite_schema WHERE name = ?", name)[0][0]


def overwrite(path, offset, replacement):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(replacement)


def run_repair(status=0, options=""):
    """Repairs v, and asserts that no file is deleted and that the result verifies."""
    before = hash_directory("v")
    result = run_vidx(f"repair v --format tsv {options}", status)
    preserved = set(hash_directory("v").values())
    assert all(digest in preserved for name, digest in before.items() if "assets" in name)
    assert all(before.get(name) in {*preserved, None} for name in ("catalog.db", "mirror.db"))
    run_vidx("verify v")
    return result


@pytest.fixture
def initial_items():
    """Two segments, buffered items and removals. old.db is the catalog after the first add."""
    add_rows(
        "first",
        0,
        1000,
        "-b buffer-merge -s buffer-merge.main=flat -s buffer-merge.merge_threshold=20"
        " -s index.metric=cosine -s index.maintenance=manual",
    )
    shutil.copy("v/catalog.db", "old.db")
    add_rows("second", 1000, 1490)
    add_rows("buffered", 1490, 1500)
    run_vidx("remove v 3 1003")
    return read_items()


FAULTS = {
    "old catalog": lambda: shutil.copy("old.db", "v/catalog.db"),
    "deleted": lambda: os.unlink("v/catalog.db"),
    "emptied": lambda: os.truncate("v/catalog.db", 0),
    "header": lambda: overwrite("v/catalog.db", 0, bytes(PAGE_BYTES)),
    "segments": lambda: overwrite("v/catalog.db", (find_root_page("segments") - 1) * 4096, b"?"),
    "mark": lambda: flip_bit(Path("v/commit.mark"), 20),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_every_command_reports_corruption_and_repair_loses_nothing(initial_items, fault):
    FAULTS[fault]()
    for line in COMMANDS:
        assert_command_fails(line, 3, "catalog.db")
    assert "vidx repair" in run_vidx("verify v", 3).stderr
    assert "No item was lost" in run_repair().stderr
    assert read_items() == initial_items
    assert len(run_and_parse_tsv("query v --id 0 -k 99 --group buffered")) == 10
    run_vidx("compact v")
    assert read_items() == initial_items


@pytest.mark.parametrize(
    "fault",
    [
        lambda: os.unlink("v/catalog.db-wal"),
        lambda: flip_bit(Path("v/catalog.db-wal"), 100),
        lambda: os.truncate("v/catalog.db-wal", 5000),
        lambda: shutil.copy("old.db", "v/catalog.db"),
    ],
    ids=["deleted", "flipped", "truncated", "old catalog beneath it"],
)
def test_a_lost_wal(initial_items, fault):
    run_without_checkpoint("remove v 5", "remove v 1495")
    fault()
    for line in ("info v", "compact v"):
        run_vidx(line, 3)
    run_repair()
    assert read_items() == {key: initial_items[key] for key in initial_items.keys() - {"5", "1495"}}


def test_the_start_of_a_checkpointed_wal_does_not_hide_later_commits(initial_items):
    run_without_checkpoint("remove v 5", "remove v --name 'row 6'", "remove v 1495")
    wal = Path("v/catalog.db-wal").read_bytes()
    execute_sql("v", "PRAGMA wal_checkpoint")
    frame_bytes = PAGE_BYTES + 24
    commit_ends = [
        offset + frame_bytes for offset in range(32, len(wal), frame_bytes) if wal[offset + 7]
    ]
    Path("v/catalog.db-wal").write_bytes(wal[: commit_ends[0]])
    run_vidx("info v", 3)
    run_repair()
    assert read_items().keys() == initial_items.keys() - {"5", "6", "1495"}


def test_rows_that_contradict_each_other_are_repaired(initial_items):
    np.save("ids.npy", [7])
    np.save("one.npy", np.ones((1, 6)))
    run_vidx("add v one.npy --ids ids.npy --replace")
    drop_history()
    execute_sql("v", "DELETE FROM removals")
    assert "two items have the id 7" in run_vidx("verify v", 3).stderr
    assert "removed items may have been restored" in run_repair(5).stderr
    assert run_and_get_column("get v 7", "values") == ["1,1,1,1,1,1"]


def test_a_backup_that_is_unpacked_over_a_stale_wal(initial_items):
    run_vidx("backup v backup")
    np.save("late.npy", ROWS[:30] * 2)
    run_vidx("add v late.npy")
    run_without_checkpoint("remove v 5")
    shutil.copytree("backup", "v", dirs_exist_ok=True)
    shutil.copytree("v", "without-wal", ignore=shutil.ignore_patterns("*-wal"))
    assert "is stale" in run_vidx("info v", 3).stderr
    assert get_info("without-wal")["items"] == str(len(initial_items))
    run_repair()
    recovered = read_items()
    assert initial_items.items() <= recovered.items()
    assert len(recovered) == len(initial_items) + 30


def test_a_valid_index_is_unchanged(initial_items):
    before = hash_directory("v")
    assert "needs no repair" in run_repair().stderr
    assert hash_directory("v") == before


def test_without_a_mirror_the_data_files_are_recovered(initial_items):
    shutil.copy("old.db", "v/catalog.db")
    os.unlink("v/mirror.db")
    messages = run_repair(5).stderr
    assert "only buffered are lost; the highest id was 1499" in messages
    assert "490 items come from unreferenced" in messages
    recovered = read_items()
    assert recovered.keys() == set(map(str, range(1490)))
    assert (recovered["7"], recovered["1007"]) == (
        initial_items["7"],
        ("", initial_items["1007"][1]),
    )
    run_vidx("add v buffered.npy")
    assert run_and_get_column("get v 1500", "id") == ["1500"]


def test_compact_keeps_data_files_that_an_old_catalog_does_not_list(initial_items):
    shutil.copy("old.db", "v/catalog.db")
    drop_history()
    before = hash_directory("v/assets")
    assert run_vidx("compact v").stderr.count("`vidx repair` recovers") == 2
    assert hash_directory("v/assets") == before
    run_repair()
    assert run_vidx("compact v").stderr == ""
    assert get_info("v")["items"] == "1490"


@pytest.mark.usefixtures("initial_items")
def test_an_old_catalog_whose_files_were_merged_away():
    np.save("ids.npy", [7])
    np.save("one.npy", np.ones((1, 6)))
    run_vidx("add v one.npy --ids ids.npy --replace")
    run_vidx("compact v")
    shutil.copy("old.db", "v/catalog.db")
    drop_history()
    assert run_repair(5).stdout == "id\tname\n3\trow 3\n"
    assert get_info("v")["items"] == "1498"
    assert run_and_parse_tsv("get v 7") == [{"id": "7", "name": "row 7", "values": "1,1,1,1,1,1"}]
    assert len(run_and_parse_tsv("query v --id 0 -k 9999 --group first")) == 998


def test_valid_rows_around_corrupt_pages_are_salvaged(initial_items):
    drop_history()
    catalog = Path("v/catalog.db").read_bytes()
    pages = [catalog[offset : offset + PAGE_BYTES] for offset in range(0, len(catalog), PAGE_BYTES)]
    leaves = [i for i, page in enumerate(pages) if page[0] == 13 and b"row " in page]
    corrupt_leaves = leaves[1], leaves[-3]
    for leaf in corrupt_leaves:
        overwrite("v/catalog.db", leaf * PAGE_BYTES, bytes(PAGE_BYTES))
    assert "names were not fully readable" in run_repair(5).stderr
    recovered = read_items()
    assert recovered.keys() == initial_items.keys()
    unnamed_count = sum(recovered[key] != initial_items[key] for key in initial_items)
    assert unnamed_count == sum(int.from_bytes(pages[i][3:5], "big") for i in corrupt_leaves)
    assert len(run_and_parse_tsv("query v --id 0 -k 99 --group buffered")) == 10


def test_with_only_the_data_files_settings_can_be_supplied(initial_items):
    drop_history()
    os.unlink("v/catalog.db")
    assert "settings were lost" in run_repair(5, "-b flat -s index.metric=cosine").stderr
    recovered = read_items()
    assert len(recovered) == 1490
    assert recovered["1200"] == ("", initial_items["1200"][1])


@pytest.mark.usefixtures("photos")
def test_photos_are_recovered_with_their_names_and_root():
    run_vidx("add v photos")
    expected = run_and_parse_tsv("query v photos/a/1.jpg -k 2")
    drop_history()
    overwrite("v/catalog.db", (find_root_page("segments") - 1) * PAGE_BYTES, bytes(8))
    run_repair(5)
    assert run_and_parse_tsv("query v photos/a/1.jpg -k 2") == expected
    assert "6 already added" in run_vidx("add v photos").stderr


def replace_with_dangling_link(path):
    os.rename(path, "elsewhere")
    os.symlink("absent", path)


@pytest.mark.parametrize(
    "fault",
    [
        lambda: replace_with_dangling_link("v/assets"),
        lambda: replace_with_dangling_link(get_asset_path("v", "feature_file").parent),
        lambda: replace_with_dangling_link(get_asset_path("v", "feature_file")),
        lambda: (os.rename("v/assets", "elsewhere"), os.mkdir("v/assets")),
    ],
    ids=["directory", "subdirectory", "file", "empty mount point"],
)
def test_unreachable_files_are_not_lost_files(indexed_vectors, fault):
    fault()
    for line in ("remove v --damaged", "verify v", "query v --id 0", "rebuild v"):
        assert "unreachable" in run_vidx(line, 1).stderr
    assert get_info("v")["items"] == "50"


@pytest.mark.parametrize("has_mirror", [True, False])
@pytest.mark.parametrize(
    ("btree", "lines"),
    [
        ("sqlite_autoindex_labels_1", ["remove v --name 'row 7'", "get v --name 'row 7'"]),
        ("labels", ["query v --id 0", "get v 7"]),
    ],
)
def test_a_corrupt_page_does_not_hide_a_name(has_mirror, btree, lines):
    add_rows("first", 0, 20)
    cell_count_offset = (find_root_page(btree) - 1) * PAGE_BYTES + 3
    overwrite("v/catalog.db", cell_count_offset, b"\0\1")
    if not has_mirror:
        drop_history()
    np.save("one.npy", ROWS[7])
    Path("one.txt").write_text("row 7")
    for line in [*lines, "add v one.npy --names one.txt --replace"]:
        assert_command_fails(line, 3, "catalog.db")


def test_a_corrupt_mirror_is_reported_and_replaced(initial_items):
    overwrite("v/mirror.db", 2 * PAGE_BYTES, bytes(PAGE_BYTES))
    assert "mirror.db" in run_vidx("verify v", 3).stderr
    run_repair()
    assert read_items() == initial_items


def test_the_backup_command(initial_items):
    counts = {row["name"]: row["value"] for row in run_and_parse_tsv("backup v backup")}
    assert (counts["items"], counts["reused_bytes"]) == ("1498", "0")
    assert "0 bytes of data copied" in run_vidx("backup v backup").stderr
    shutil.rmtree("v")
    os.rename("backup", "v")
    assert read_items() == initial_items


def test_a_query_prints_the_names_of_the_commit_that_it_searched():
    """The query blocks on its full pipe, while every item is renamed and the index compacted."""
    add_rows("first", 0, 1500)
    np.save("ids.npy", np.arange(1500))
    Path("renamed.txt").write_text("\n".join(f"renamed {i}" for i in range(1500)))
    arguments = [VIDX_EXECUTABLE, "query", "v", "--all", "--format", "tsv"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as query:
        query.stdout.readline()
        run_vidx("add v first.npy --ids ids.npy --names renamed.txt --replace")
        run_vidx("compact v -s index.lock_timeout=20")
        rows = [line.split("\t") for line in query.stdout]
    assert len(rows) == 15_000
    assert all(row[0].startswith("row ") and row[3] == f"row {row[2]}" for row in rows)


def test_items_with_reused_ids_are_reported_as_lost(initial_items):
    """After a restore, new items get the ids of those in the later data files."""
    run_vidx("backup v backup")
    np.save("late.npy", ROWS[:30] * 2)
    np.save("other.npy", ROWS[:30] * 3)
    run_vidx("add v late.npy")
    shutil.copytree("backup", "v", dirs_exist_ok=True)
    run_vidx("add v other.npy")
    assert "which were not recovered" in run_repair(5).stderr


@pytest.mark.usefixtures("initial_items")
def test_a_rebuilt_catalog_keeps_its_permissions():
    drop_history()
    overwrite("v/catalog.db", 0, bytes(PAGE_BYTES))
    os.chmod("v/catalog.db", 0o600)
    run_repair(5)
    modes = [os.stat(f"v/{name}").st_mode & 0o777 for name in ("catalog.db", "mirror.db")]
    assert modes == [0o600] * 2


@pytest.mark.usefixtures("indexed_vectors")
def test_an_empty_mount_point_is_not_repaired_as_an_empty_index():
    drop_history()
    os.truncate("v/catalog.db", 0)
    os.rename("v/assets", "elsewhere")
    os.mkdir("v/assets")
    assert_command_fails("repair v", 1, "unreachable")


def test_an_index_of_symbolic_links_is_readable(initial_items):
    os.rename("v", "cache")
    subprocess.run(["cp", "-rs", Path("cache").resolve(), "v"], check=True)
    assert read_items() == initial_items


def test_an_external_checkpoint_of_an_unmirrored_commit_is_not_corruption(initial_items):
    """As if the writer had been killed right after its commit."""
    with closing(sqlite3.connect("v/catalog.db")) as other_connection:
        other_connection.execute("SELECT * FROM state").fetchall()
        run_vidx("remove v 5")
        before = {name: Path("v", name).read_bytes() for name in ("mirror.db", "commit.mark")}
        run_vidx("remove v 6")
        for name, content in before.items():
            overwrite(f"v/{name}", 0, content)
        other_connection.execute("PRAGMA wal_checkpoint").fetchall()
        run_vidx("verify v")
    run_vidx("remove v 7")
    run_vidx("verify v")
    assert read_items().keys() == initial_items.keys() - {"5", "6", "7"}
