"""Adding a vector file again stores no row twice, and stores each file's rows."""

import hashlib
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support import (
    assert_command_fails,
    execute_sql,
    get_info,
    hash_directory,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
    update_checksums,
)

ROWS = np.random.default_rng(0).normal(size=(80, 4)).astype(np.float32)
KILL_AT_24 = {"status": -signal.SIGKILL, "env": {"VIDX_TEST_KILL_AT_ID": "24"}}


@pytest.fixture(autouse=True)
def save_rows(use_temporary_directory):
    np.save("a.npy", ROWS[:50])


def run_add(arguments):
    """Returns the counts `added` and `unchanged`."""
    counts = {row["name"]: int(row["value"]) for row in run_and_parse_tsv(f"add {arguments}")}
    return counts["added"], counts["unchanged"]


def get_stored_rows():
    """Maps each id of the index v to its row of ROWS."""
    run_vidx("verify v")
    ids = run_and_get_column("query v --all -k 1", "query")
    run_vidx(f"get v {' '.join(ids)} -o stored.npy")
    rows = [int((vector == ROWS).all(1).argmax()) for vector in np.load("stored.npy")]
    return dict(zip(map(int, ids), rows, strict=True))


def convert_task_to_0_1_0(rows):
    """Rewrites the one task of the index v as that version stored it."""
    values = hashlib.sha256(hashlib.sha256(rows.tobytes()).digest()).digest()
    execute_sql("v", "DELETE FROM tasks WHERE total = 0")
    execute_sql("v", "UPDATE tasks SET input = ?", hashlib.sha256(values + b"\0\0").hexdigest())
    update_checksums("v")


@pytest.mark.parametrize("backend", ["flat", "buffer-merge", "test-trained"])
@pytest.mark.parametrize("command", ["info v", "compact v", "rebuild v -b hn-exact"])
def test_only_removed_rows_are_added_again(backend, command):
    run_add(f"v a.npy -b {backend}")
    run_vidx("remove v 0 17 18")
    run_vidx(command)
    assert run_add("v a.npy") == (3, 47)
    run_vidx(command)
    before = hash_directory("v")
    assert run_add("v a.npy") == (0, 50)
    assert hash_directory("v") == before
    remaining_rows = {row: row for row in range(50) if row not in (0, 17, 18)}
    assert get_stored_rows() == remaining_rows | {50: 0, 51: 17, 52: 18}


@pytest.mark.parametrize("backend", ["flat", "buffer-merge", "test-trained"])
def test_only_appended_rows_are_added(backend):
    run_add(f"v a.npy -b {backend}")
    np.save("a.npy", ROWS[:60])
    assert run_add("v a.npy") == (10, 50)
    np.save("b.npy", ROWS[60:62])
    np.save("a.npy", np.delete(ROWS, [60, 61], 0))
    assert run_add("v b.npy a.npy") == (20, 60)
    assert run_add("v a.npy b.npy") == (0, 80)
    assert get_stored_rows() == {row: row for row in range(80)}
    assert get_info("v")["unfinished_adds"] == "0"


@pytest.mark.parametrize(
    ("rows", "counts"),
    [
        (range(50, 80), (30, 0)),
        (range(20), (0, 20)),
        ([70, *range(1, 50)], (1, 49)),
        (range(59, 29, -1), (10, 20)),
        ([3, 3, 3], (2, 1)),
    ],
    ids=["replaced", "truncated", "edited", "reordered", "repeated"],
)
def test_an_overwritten_file_adds_its_new_rows(rows, counts):
    run_add("v a.npy")
    np.save("a.npy", ROWS[list(rows)])
    assert run_add("v a.npy") == counts
    assert run_add("v a.npy") == (0, len(rows))
    assert set(get_stored_rows().values()) == {*range(50), *rows}
    np.save("a.npy", ROWS[:50])
    assert run_add("v a.npy") == (0, 50)


def test_equal_files_are_each_stored_once():
    for name in "bc":
        shutil.copy2("a.npy", f"{name}.npy")
    assert run_add("v a.npy b.npy ./a.npy") == (100, 50)
    assert run_add("v c.npy") == (50, 0)
    run_vidx("remove v 60")
    assert run_add("v c.npy a.npy") == (0, 100)
    assert run_add("v b.npy") == (1, 49)


def test_another_path_to_the_file_is_recognized():
    run_add("v a.npy")
    os.symlink("a.npy", "symlink.npy")
    os.link("a.npy", "hardlink.npy")
    assert run_add(f"v {Path.cwd()}/v/../a.npy symlink.npy hardlink.npy") == (0, 150)
    os.rename("a.npy", "renamed.npy")
    np.save("renamed.npy", ROWS[:55])
    assert run_add("v renamed.npy") == (5, 50)
    np.save("a.npy", ROWS[:50])
    assert run_add("v a.npy") == (50, 0)


@pytest.mark.parametrize("moves_file", [True, False])
def test_the_file_is_recognized_after_the_index_moves(moves_file):
    run_add("v a.npy")
    shutil.copytree("v", "moved/v")
    path = "moved/a.npy" if moves_file else "a.npy"
    np.save("new.npy", ROWS[:55])
    os.replace("new.npy", path)
    assert run_add(f"moved/v {path}") == (5, 50)


@pytest.mark.parametrize("list_option", ["--ids list.txt", "--names list.txt"])
def test_rows_with_ids_or_names(list_option):
    def save_rows_and_list(rows):
        np.save("a.npy", ROWS[rows])
        Path("list.txt").write_text("".join(f"{i}\n" for i in range(len(rows))))

    save_rows_and_list([*range(50)])
    run_add(f"v a.npy {list_option}")
    shutil.copy("a.npy", "copy.npy")
    assert run_add(f"v copy.npy {list_option}") == (0, 50)
    assert run_add(f"v a.npy {list_option}") == (0, 50)
    run_vidx("remove v 17")
    save_rows_and_list([*range(60)])
    assert run_add(f"v a.npy {list_option}") == (11, 49)
    save_rows_and_list([70, *range(1, 60)])
    assert_command_fails(f"add v a.npy {list_option}", 1, "--replace")
    assert run_add(f"v a.npy {list_option} --replace") == (1, 59)
    assert run_add(f"v a.npy {list_option}") == (0, 60)
    assert get_info("v")["items"] == "60"


def test_an_interrupted_add_resumes_after_a_removal():
    run_vidx("add v a.npy -b test-trained", **KILL_AT_24)
    run_vidx("remove v 5")
    assert run_add("v a.npy") == (27, 23)
    assert get_stored_rows() == {row: row for row in range(50) if row != 5} | {50: 5}
    assert get_info("v")["unfinished_adds"] == "0"


def test_an_interrupted_add_resumes_after_a_rename_and_growth():
    run_vidx("add v a.npy -b test-trained", **KILL_AT_24)
    os.rename("a.npy", "b.npy")
    np.save("b.npy", ROWS)
    assert run_add("v b.npy") == (56, 24)
    assert get_stored_rows() == {row: row for row in range(80)}
    assert get_info("v")["unfinished_adds"] == "0"


@pytest.mark.parametrize("is_interrupted", [False, True])
@pytest.mark.parametrize("row_count", [50, 60])
def test_a_task_from_0_1_0_is_recognized(is_interrupted, row_count):
    run_vidx("add v a.npy -b test-trained", **(KILL_AT_24 if is_interrupted else {}))
    convert_task_to_0_1_0(ROWS[:50])
    np.save("a.npy", ROWS[:row_count])
    stored_count = 24 if is_interrupted else 50
    assert run_add("v a.npy") == (row_count - stored_count, stored_count)
    assert get_stored_rows() == {row: row for row in range(row_count)}
    shutil.copy("a.npy", "b.npy")
    assert run_add("v b.npy") == (row_count, 0)
