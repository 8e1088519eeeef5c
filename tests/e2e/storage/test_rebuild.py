"""Rebuilds: interrupted, concurrent with writers, failing, and with another extractor."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import (
    INDEX_FILES,
    VIDX_EXECUTABLE,
    assert_command_fails,
    draw_scene,
    get_info,
    hash_directory,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
)

REBUILD_COMMAND = "rebuild v -b test-trained"


def run_until_killed(item_id, command_line=REBUILD_COMMAND):
    run_vidx(command_line, -signal.SIGKILL, env={"VIDX_TEST_KILL_AT_ID": str(item_id)})


@contextmanager
def run_until_stopped(item_id, command_line):
    """Runs a command that stops at `item_id` until the block ends. Yields a wait function."""
    env = os.environ | {"VIDX_TEST_STOP_AT_ID": str(item_id)}
    with subprocess.Popen([VIDX_EXECUTABLE, *command_line.split()], env=env) as process:
        try:
            yield lambda: os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        finally:
            process.send_signal(signal.SIGCONT)
    assert process.returncode == 0


def query_all_items(index):
    return run_and_parse_tsv(f"query {index} --all -k 99"), run_and_get_column(
        f"query {index} --all --group g", "id"
    )


def apply_mixed_writes(index):
    """A replacement with a new vector, one with a new group, a removal and an add."""
    np.save("one.npy", np.full((1, 5), 7, np.float32))
    Path("3.txt").write_text("3")
    Path("4.txt").write_text("4")
    Path("name.txt").write_text("late")
    run_vidx(f"add {index} one.npy --ids 3.txt --replace")
    run_vidx(f"get {index} 4 -o same.npy")
    run_vidx(f"add {index} same.npy --ids 4.txt --replace --group g")
    run_vidx(f"remove {index} 1 45")
    run_vidx(f"add {index} one.npy --names name.txt --group g")


def test_a_killed_rebuild_resumes(indexed_vectors):
    shutil.copytree("v", "reference")
    run_vidx("rebuild reference -b test-trained")
    before = query_all_items("v")
    run_until_killed(32)
    assert (get_info("v")["backend"], get_info("v")["unfinished_rebuilds"]) == ("flat/1", "1")
    assert query_all_items("v") == before
    run_vidx("verify v")
    assert "resuming" in run_vidx(REBUILD_COMMAND, env={"VIDX_TEST_KILL_AT_ID": "24"}).stderr
    assert hash_directory("v/assets") == hash_directory("reference/assets")
    assert sorted(os.listdir("v")) == INDEX_FILES
    assert "nothing" in run_vidx("add v base.npy").stderr.lower()


def test_writes_after_a_kill_are_kept(indexed_vectors):
    shutil.copytree("v", "reference")
    run_until_killed(32)
    for index in ("v", "reference"):
        apply_mixed_writes(index)
    run_vidx(REBUILD_COMMAND)
    assert (get_info("v")["backend"], get_info("v")["deleted"]) == ("test-trained/1", "0")
    assert query_all_items("v") == query_all_items("reference")
    run_vidx("verify v")


@pytest.mark.parametrize("backend", ["flat", "buffer-merge"])
def test_writers_and_readers_continue_during_a_rebuild(base_vectors, backend):
    for index in ("v", "reference"):
        run_vidx(f"add {index} base.npy -b {backend}")
    with run_until_stopped(32, REBUILD_COMMAND) as wait_for_stop:
        wait_for_stop()
        for index in ("v", "reference"):
            apply_mixed_writes(f"{index} -s index.lock_timeout=0")
        assert query_all_items("v") == query_all_items("reference")
        for command_line in ("rebuild v", "compact v"):
            assert_command_fails(
                f"{command_line} -s index.lock_timeout=0.01", 1, "a rebuild", "lock_timeout"
            )
    assert get_info("v")["backend"] == "test-trained/1"
    assert query_all_items("v") == query_all_items("reference")
    run_vidx("verify v")


@pytest.mark.parametrize("removed_ids", [[], [1], [1, 2, 3]])
def test_an_add_during_a_rebuild_hides_no_removal(indexed_vectors, removed_ids):
    shutil.copytree("v", "reference")
    with run_until_stopped(32, REBUILD_COMMAND) as wait_for_stop:
        wait_for_stop()
        for index in ("v", "reference"):
            run_vidx(f"add {index} q.npy --group g")
            for item_id in removed_ids:
                run_vidx(f"remove {index} {item_id}")
    assert query_all_items("v") == query_all_items("reference")


def test_a_large_concurrent_add_is_applied_without_the_writer_lock(base_vectors):
    np.save("many.npy", np.random.default_rng(0).random((1100, 5), np.float32))
    run_vidx("add v q.npy -b test-older")
    with ExitStack() as add_stack:
        add_stack.enter_context(run_until_stopped(3, "add v many.npy"))()
        with run_until_stopped(3 + 8, REBUILD_COMMAND) as wait_for_stop:
            time.sleep(0.2)  # lets the rebuild reach the lock; affects only coverage
            add_stack.close()
            wait_for_stop()
            run_vidx("remove v 0 -s index.lock_timeout=0")
    assert (get_info("v")["backend"], get_info("v")["items"]) == ("test-trained/1", "1102")


@pytest.mark.parametrize("change", ["another target", "a corrupt file", "a corrupt catalog"])
def test_an_unusable_shadow_index_is_discarded(indexed_vectors, change):
    run_until_killed(32)
    if change == "a corrupt file":
        min(Path("v/rebuilding/assets").glob("*/*")).write_text("")
    if change == "a corrupt catalog":
        for path in Path("v/rebuilding").glob("catalog.db*"):
            path.write_text("no")
    metric = "cosine" if change == "another target" else "l2"
    assert "resuming" not in run_vidx(f"{REBUILD_COMMAND} -s index.metric={metric}").stderr
    assert (get_info("v")["items"], get_info("v")["metric"]) == ("50", metric)
    run_vidx("verify v")


def test_a_symbolic_link_is_not_used_as_the_shadow_index(indexed_vectors):
    run_vidx("add other q.npy -b flat")
    before = hash_directory("other")
    Path("v/rebuilding").symlink_to("../other")
    run_vidx("rebuild v")
    assert hash_directory("other") == before


def test_compact_discards_an_interrupted_rebuild(indexed_vectors):
    run_until_killed(32)
    assert "discarding" in run_vidx("compact v").stderr
    assert sorted(os.listdir("v")) == INDEX_FILES


def test_settings_carry_over_to_the_same_plugin(base_vectors):
    run_vidx("add v base.npy -b ivfpq/2 -s ivfpq.nlist=7 -s index.metric=ip")
    run_vidx("rebuild v -b buffer-merge")
    assert (get_info("v")["ivfpq.nlist"], get_info("v")["metric"]) == ("7", "ip")
    run_vidx("rebuild v -s buffer-merge.main=ivfpq/1")
    assert (get_info("v")["ivfpq.nlist"], get_info("v")["backend"]) == ("7", "buffer-merge/1")
    assert_command_fails("rebuild v -b orb-lsh", 1, "orb-lsh/2 takes feature sets")
    assert_command_fails("rebuild v -s extract.kind=letters", 2, "no photos")


def test_another_extractor_reextracts_the_photos(photos):
    settings = "-s extract.features=200"
    for index, options in (("v", ""), ("reference", settings)):
        run_vidx(f"add {index} photos/a --root photos --group g {options}")
        run_vidx(f"add {index} photos")
        run_vidx(f"remove {index} --name b/1.jpg")
    run_vidx("compact reference")
    run_vidx(f"rebuild v {settings}")
    assert query_all_items("v") == query_all_items("reference")
    assert hash_directory("v/assets") == hash_directory("reference/assets")
    assert run_and_parse_tsv("query v photos/c/1.jpg") == run_and_parse_tsv(
        "query reference photos/c/1.jpg"
    )
    shutil.move("photos", "elsewhere")
    run_vidx(f"rebuild v -b orb-lsh/1 {settings}")


def test_photos_that_cannot_be_read_again_are_named(photos):
    run_vidx("add v photos")
    command_line = "rebuild v -s extract.features=200"
    before = hash_directory("v")
    draw_scene(9, path="photos/b/1.jpg")
    assert_command_fails(command_line, 1, "b/1.jpg has changed")
    Path("photos/b/1.jpg").write_text("no photo")
    assert_command_fails(command_line, 1, "b/1.jpg")
    Path("photos/a/1.jpg").unlink()
    Path("photos/c/1.jpg").unlink()
    messages = run_vidx(command_line, 1).stderr
    assert all(fragment in messages for fragment in ("a/1.jpg", "c/1.jpg", "vidx root"))
    assert hash_directory("v") == before


def test_reextraction_resumes_and_may_change_the_item_type():
    rng = np.random.default_rng(0)
    Path("texts").mkdir()
    for number in range(30):
        with Path(f"texts/{number:02}.npy").open("wb") as file:
            np.save(file, rng.integers(97, 123, (4, 32), np.uint8))
    run_vidx("add v texts")
    command_line = f"{REBUILD_COMMAND} -s extract.kind=letters"
    assert_command_fails("rebuild v -s extract.kind=letters", 1, "takes feature sets")
    run_until_killed(16, command_line)
    Path("texts/02.npy").unlink()  # already extracted
    run_vidx("remove v 5")
    run_vidx(command_line)
    assert (get_info("v")["items"], get_info("v")["dimension"], get_info("v")["metric"]) == (
        "29",
        "26",
        "l2",
    )
    letters = run_and_get_column("get v --name 20.npy", "values")[0].split(",")
    content = Path("texts/20.npy").read_bytes()
    assert letters == [str(content.count(bytes([97 + i]))) for i in range(26)]
    run_vidx("verify v")
