"""`vidx pairs`, and the files that it writes."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    assert_command_fails,
    draw_scene,
    execute_sql,
    require_json,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
)

EXPECTED_PAIRS = [f"{directory}/1.jpg {directory}/2.JPG" for directory in "abc"]


def run_pairs(arguments):
    return run_vidx(f"pairs {arguments}").stdout.splitlines()


def test_pairs_are_the_neighbors_without_duplicates(indexed_vectors):
    results = run_and_parse_tsv("query v --all -k 3")
    expected = {tuple(sorted((int(row["query"]), int(row["id"])))) for row in results}
    assert run_pairs("v -k 3") == [f"{a} {b}" for a, b in sorted(expected)]
    for row in run_and_parse_tsv("pairs v -k 3"):
        assert float(row["score"]) == np.sum(
            (indexed_vectors[int(row["a"])] - indexed_vectors[int(row["b"])]) ** 2
        )
    run_vidx("remove v 0")
    assert not any(line.startswith("0 ") for line in run_pairs("v -k 3"))
    run_vidx("verify v")


@pytest.mark.usefixtures("photos")
def test_summary_names_components_and_isolated_photos():
    draw_scene(9, path="photos/stray.jpg")
    Image.new("L", (300, 300)).save("photos/blank.png")
    run_vidx("add p photos")
    summary = run_vidx("pairs p -k 1 -o pairs.txt").stderr
    assert set(EXPECTED_PAIRS) <= set(Path("pairs.txt").read_text().splitlines())
    assert "3 connected components:\n  2: a/1.jpg ... a/2.JPG\n" in summary
    assert summary.endswith("2 with no convincing pair:\n  blank.png\n  stray.jpg\n")


@pytest.mark.usefixtures("photos")
def test_since_and_scope():
    run_vidx("add p photos/a photos/b --group spring")
    assert run_pairs("p -k 1") == EXPECTED_PAIRS[:2]
    run_vidx("add p photos/c --group spring")
    assert run_pairs("p -k 1 --since 1") == EXPECTED_PAIRS[2:]
    assert run_pairs("p -k 1 --since 2") == []
    draw_scene(1, 30, "photos/later.jpg")
    run_vidx("add p photos/later.jpg --group autumn")
    cross_group_pairs = run_pairs("p --scope other --min-evidence 12")
    assert cross_group_pairs == ["b/1.jpg later.jpg", "b/2.JPG later.jpg"]


@pytest.mark.usefixtures("photos")
@pytest.mark.parametrize(
    ("name", "escaped_name"), [("x y", "x%20y"), ("#x", "%23x"), ("x\u00a0%", "x%C2%A0%25")]
)
def test_names_that_a_pair_file_cannot_hold(name, escaped_name):
    os.rename("photos/c", f"photos/{name}")
    run_vidx("add p photos")
    assert_command_fails("pairs p -o pairs.txt", 1, f"{name}/1.jpg", "--link-dir")
    assert_command_fails("pairs p --link-dir photos", 2, "holds indexed photos")
    assert f"{escaped_name}/1.jpg {escaped_name}/2.JPG" in run_pairs(
        "p -k 1 --format hloc --link-dir links"
    )
    assert Path(f"links/{escaped_name}/1.jpg").samefile(f"photos/{name}/1.jpg")


@pytest.mark.usefixtures("photos")
def test_openmvg_uses_its_own_ids():
    require_json()
    run_vidx("add p photos")
    files = " ".join(EXPECTED_PAIRS).split()[::-1]
    views = [
        {"value": {"ptr_wrapper": {"data": {"local_path": "", "filename": file, "id_view": i}}}}
        for i, file in enumerate(files)
    ]
    Path("sfm.json").write_text(json.dumps({"root_path": "photos", "views": views}), "utf-8-sig")
    assert run_pairs("p -k 1 --format openmvg --views sfm.json") == ["5 4", "3 2", "1 0"]
    Path("sfm.json").write_text(json.dumps({"root_path": "photos", "views": views[1:]}))
    assert_command_fails("pairs p --views sfm.json", 1, "no view of 'c/2.JPG'")
    assert_command_fails("pairs p --format openmvg", 2, "--views")


def test_a_killed_run_resumes():
    np.save("many.npy", np.arange(4200.0).reshape(-1, 1))
    for index in "vw":
        run_vidx(f"add {index} many.npy -b test-trained")
    run_vidx("pairs v -k 2", -signal.SIGKILL, env={"VIDX_TEST_KILL_AT_QUERY": "4199"})
    assert 0 < execute_sql("v", "SELECT cursor FROM runs")[0][0] < 4199
    # Item 0 is paired already, so its query is not run again.
    resumed = run_and_parse_tsv("pairs v -k 2", env={"VIDX_TEST_KILL_AT_QUERY": "0"})
    assert resumed == run_and_parse_tsv("pairs w -k 2")
    assert set(run_and_get_column("pairs v -k 2", "run")) == {"1"}


@pytest.mark.usefixtures("photos")
@pytest.mark.parametrize("remove", [os.remove, lambda path: os.rename(path, "photos/moved.jpg")])
def test_missing_photos_are_omitted_and_named(remove):
    # Only the middle strip connects the outer ones, and it is the nearest neighbor of each.
    for number, columns in enumerate([(0, 190), (0, 400), (210, 400)]):
        draw_scene(9).crop((columns[0], 0, columns[1], 300)).save(f"photos/strip-{number}.png")
    run_vidx("add p photos")
    assert "4 connected components" in run_vidx("pairs p -k 1").stderr
    remove("photos/strip-1.png")
    result = run_vidx("pairs p -k 1 --link-dir links", 5)
    assert "skipped strip-1.png: the file is missing" in result.stderr
    assert "strip-1.png" not in result.stdout
    assert result.stderr.endswith("no convincing pair:\n  strip-0.png\n  strip-2.png\n")


@pytest.mark.usefixtures("photos")
def test_a_moved_root_keeps_its_pairs():
    run_vidx("add p photos")
    os.rename("photos", "elsewhere")
    result = run_vidx("pairs p -k 1")
    assert result.stdout.splitlines() == EXPECTED_PAIRS
    assert result.stderr.count("is unreachable") == 1


@pytest.mark.usefixtures("photos")
def test_link_dir_makes_hard_links_that_add_ignores():
    run_vidx("add p photos")
    os.makedirs("photos/links/a")
    os.symlink("../../a/1.jpg", "photos/links/a/1.jpg")
    assert "COLMAP" not in run_vidx("pairs p --link-dir photos/links").stderr
    assert os.lstat("photos/links/a/1.jpg").st_ino == os.stat("photos/a/1.jpg").st_ino
    os.remove("photos/a/1.jpg")
    draw_scene(0, 30, "photos/a/1.jpg")
    assert "p holds 6" in run_vidx("add p photos --replace").stderr
    run_vidx("pairs p --link-dir photos/links")
    assert Path("photos/links/a/1.jpg").samefile("photos/a/1.jpg")


@pytest.mark.usefixtures("photos")
def test_link_dir_does_not_overwrite_user_files():
    run_vidx("add p photos")
    os.makedirs("own/a")
    Path("own/a/1.jpg").write_text("not a link")
    assert "File exists" in run_vidx("pairs p --link-dir own", 1).stderr
    assert Path("own/a/1.jpg").read_text() == "not a link"


@pytest.mark.usefixtures("photos")
def test_photos_that_colmap_will_not_read_are_reported():
    os.rename("photos/c", "outside")
    os.symlink("../outside", "photos/c")
    os.symlink(os.path.abspath("linked.jpg"), "photos/linked.jpg")
    draw_scene(8, path="linked.jpg")
    draw_scene(9, path="photos/web.webp")
    run_vidx("add p photos")
    messages = run_vidx("pairs p").stderr
    assert "2 photos, such as c/1.jpg: it does not enter a linked directory" in messages
    assert "1 photo, such as linked.jpg: 3.13 to 4.0.3" in messages
    assert "1 photo, such as web.webp" in messages
    assert run_vidx("pairs p --link-dir links").stderr.count("COLMAP will not read") == 1
    assert "COLMAP" not in run_vidx("pairs p --format tsv").stderr


@pytest.mark.usefixtures("photos")
@pytest.mark.parametrize("scope", ["any", "same"])
def test_both_photos_of_a_pair_are_in_the_group(scope):
    run_vidx("add p photos/a photos/b/1.jpg --group spring")
    run_vidx("add p photos --group autumn")
    result = run_vidx(f"pairs p --group spring --scope {scope}")
    assert EXPECTED_PAIRS[0] in result.stdout
    assert set(result.stdout.split()) <= {"a/1.jpg", "a/2.JPG", "b/1.jpg"}
    assert result.stderr.endswith("1 with no convincing pair:\n  b/1.jpg\n")


@pytest.mark.usefixtures("photos")
@pytest.mark.parametrize("is_map_first", [True, False])
def test_hloc_queries_come_first(is_map_first):
    draw_scene(1, 30, "photos/query.jpg")
    add_arguments = ["photos/a photos/b --group map", "photos/query.jpg --group new"]
    for arguments in add_arguments if is_map_first else add_arguments[::-1]:
        run_vidx(f"add p {arguments} --root photos")
    expected = ["query.jpg b/1.jpg", "query.jpg b/2.JPG"]
    options = "--format hloc --min-evidence 12"
    assert run_pairs(f"p --scope other --group map {options}") == expected
    if is_map_first:
        assert run_pairs(f"p --scope other {options}") == expected


@pytest.mark.usefixtures("photos")
def test_hloc_puts_new_and_replaced_photos_first():
    run_vidx("add p photos")
    run_vidx("pairs p --min-evidence 12")
    draw_scene(0, 30, "photos/a/1.jpg")
    draw_scene(2, 30, "photos/query.jpg")
    draw_scene(0, 90, "photos/a/3.jpg")
    run_vidx("add p photos/a/3.jpg")
    run_vidx("pairs p --min-evidence 12")
    run_vidx("add p photos --replace")
    assert run_pairs("p --since 2 --format hloc --min-evidence 12") == [
        "a/1.jpg a/2.JPG",
        "a/1.jpg a/3.jpg",
        "query.jpg c/1.jpg",
        "query.jpg c/2.JPG",
    ]
