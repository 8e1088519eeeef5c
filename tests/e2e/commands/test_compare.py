"""`vidx compare`. No assertion depends on timing."""

import json
import shutil
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import (
    assert_command_fails,
    has_plugin,
    require_json,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
)

FEW_ROUNDS = "--rounds 2"


@pytest.fixture
def vectors():
    values = np.random.default_rng(0).integers(0, 3, (420, 4)).astype(np.float32) + 1  # many ties
    np.save("base.npy", values[20:])
    np.save("q.npy", values[:20])
    return values


def test_a_backend_against_itself(vectors):
    require_json()
    report = json.loads(run_vidx("compare flat flat/1 --data base.npy --format json").stdout)
    assert (report["items"], report["queries"]) == (360, 40)
    first, second = report["results"]
    assert (
        first["config"]
        == second["config"]
        == {"extract.kind": "none", "index.backend": "flat/1", "index.metric": "l2"}
    )
    properties = {row["name"]: row["value"] for row in run_and_parse_tsv("plugin show flat")}
    assert second["library_hashes"] == {"flat/1": properties["library_hash"]}
    assert (first["recall"], second["recall"], second["rerun_identical"]) == (1, 1, True)
    assert second["against_first"]["recall"] == {
        "difference": 0,
        "low": 0,
        "high": 0,
        "verdict": "no difference shown",
    }
    speed = second["against_first"]["queries_per_second"]
    assert speed["low"] < speed["ratio"] < speed["high"]
    assert (report["winner"] is None) == (speed["low"] <= 1.05 and speed["high"] >= 1 / 1.05)


def test_supplied_ground_truth_tolerates_ties_but_not_errors(vectors):
    distances = ((vectors[:20, None] - vectors[20:]) ** 2).sum(2)
    highest_ids_first = 399 - np.argsort(distances[:, ::-1], kind="stable")
    command_line = f"compare hn-exact --data base.npy --queries q.npy --truth t.ivecs {FEW_ROUNDS}"
    for order, expected in [(highest_ids_first, "1"), (highest_ids_first[:, ::-1], "0")]:
        np.hstack([np.full((20, 1), 10), order[:, :10]]).astype("<i4").tofile("t.ivecs")
        assert run_and_get_column(command_line, "recall") == [expected]
    assert "recall 0, below 0.5" in run_vidx(f"{command_line} --fail-below 0.5", 1).stderr
    assert_command_fails(f"{command_line} -k 11", 1, "10 ids", "k = 11")


def test_hdf5_supplies_queries_ground_truth_and_metric(vectors):
    if not has_plugin("hdf5-reader"):
        pytest.skip("built without HDF5")
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    with h5py.File("set.hdf5", "w") as file:
        file["train"], file["test"] = vectors[20:], vectors[:20]
        # The farthest come first, so that the recall shows which ground truth was used.
        file["neighbors"] = np.argsort(unit_vectors[:20] @ unit_vectors[20:].T)
        file.attrs["distance"] = "angular"
    command_line = f"compare flat --data set.hdf5 {FEW_ROUNDS}"
    assert "cosine; 20 queries; k = 10; truth from set.hdf5" in run_vidx(command_line).stdout
    assert run_and_get_column(command_line, "recall") == ["0"]
    assert_command_fails("compare flat --data set.hdf5 -s index.metric=ip", 2, "ip", "cosine")


def test_settings_and_sweeps_apply_to_the_matching_sides(vectors):
    require_json()
    Path("wrap.ini").write_text("[index]\nbackend = buffer-merge\n[buffer-merge]\nmain = flat\n")
    command_line = "compare hn-exact flat wrap.ini --data base.npy"
    command_line += " -s flat.block_rows=5 --sweep 3:flat.block_rows=6,7"
    rows = json.loads(run_vidx(f"{command_line} {FEW_ROUNDS} --format json").stdout)["results"]
    assert [(row["side"], row["config"].get("flat.block_rows")) for row in rows] == [
        ("A", None),
        ("B", "5"),
        ("C", "6"),
        ("C", "7"),
    ]
    assert rows[2]["build_seconds"] == rows[3]["build_seconds"]
    assert set(rows[3]["library_hashes"]) == {"buffer-merge/1", "flat/1"}


def test_invalid_arguments_are_rejected_before_any_work(vectors):
    command_line = "compare flat hn-exact --data base.npy"
    assert_command_fails(f"{command_line} -s B:index.metric=ip", 2, "different metrics", "l2", "ip")
    assert_command_fails(f"{command_line} -s C:index.metric=ip", 2, "A to B")
    assert_command_fails(f"{command_line} --sweep ivf.nprobe=1,2", 2, "no side has")
    assert_command_fails(f"{command_line} --sweep flat.block_rows=1,0", 2, "side A", "from 1")
    assert_command_fails(f"{command_line} --fail-below fast", 2, "recall=R")
    assert_command_fails(f"{command_line} --truth q.npy", 2, "--queries")
    assert_command_fails(f"{command_line} --html absent/report.html", 1, "absent")
    assert_command_fails("compare flat flta --data base.npy", 2, "side B", "did you mean")
    assert_command_fails("compare flat --data absent.npy", 1, "absent.npy")
    assert_command_fails("compare flat", 2, "--data")


def test_a_crash_is_reported_and_the_rest_finish(vectors):
    Path("tmp").mkdir()
    env = {"VIDX_TEST_KILL_AT_ID": "8", "TMPDIR": "tmp"}
    command_line = f"compare test-trained flat --data base.npy --queries q.npy {FEW_ROUNDS}"
    crashed, finished = run_and_parse_tsv(command_line, status=5, env=env)
    assert "crashed (Killed) while building" in crashed["error"]
    assert finished["recall"] == "1"
    run_vidx(f"{command_line} --fail-below 0.1", 1, env=env)
    assert not list(Path("tmp").iterdir())


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.titles = set(), set()
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.titles.add(dict(attributes).get("title"))


def test_photos_with_a_table_or_a_colmap_database(photos):
    markup_name = "c/<img src=x onerror='1'>.jpg"
    shutil.move("photos/c/1.jpg", f"photos/{markup_name}")
    pairs = [
        ("a/1.jpg", "a/2.JPG", 500),
        ("b/2.JPG", "b/1.jpg", 30),
        ("a/1.jpg", markup_name, 40),
        ("b/1.jpg", "a/2.JPG", 29),
    ]
    Path("truth.tsv").write_text(
        "a\tb\tinliers\n" + "".join(f"{a}\t{b}\t{inliers}\n" for a, b, inliers in pairs)
    )
    Path("truth.csv").write_text(
        "\ufeffInliers;B;A;\r\n\r\n"
        + "".join(f'{inliers};"{a}"; {b};\r\n' for a, b, inliers in pairs)
    )
    names = sorted({name for pair in pairs for name in pair[:2]})
    with closing(sqlite3.connect("colmap.db")) as database, database:
        database.execute("CREATE TABLE images (camera_id, name, image_id)")
        database.execute("CREATE TABLE two_view_geometries (config, rows, pair_id)")
        database.executemany(
            "INSERT INTO images VALUES (1, ?, ?)", zip(names, range(1, 9), strict=False)
        )
        for a, b, inliers in pairs:
            low, high = sorted(names.index(name) + 1 for name in (a, b))
            database.execute(
                "INSERT INTO two_view_geometries VALUES (?, ?, ?)",
                (7 if inliers == 29 else 2, inliers, 2147483647 * low + high),
            )
    # Four photos rank their true neighbor first. The fifth's listed neighbor is in another scene.
    for truth in ("truth.tsv", "truth.csv", "colmap.db"):
        assert float(
            run_and_get_column(
                f"compare orb-lsh --data photos --truth {truth} -k 1 {FEW_ROUNDS}", "recall"
            )[0]
        ) == pytest.approx(0.8)
    run_vidx(
        "compare orb-lsh orb-lsh/1 -s B:extract.features=3 --data photos "
        f"--truth truth.tsv --html r.html {FEW_ROUNDS}"
    )
    page = ReportParser("r.html")
    assert markup_name in page.titles
    assert "svg" in page.tags
    assert not page.tags & {"img", "script", "link"}
    assert "data:image/jpeg;base64,/9j/" in Path("r.html").read_text()
    Path("bad.tsv").write_text("a/1.jpg\ta/2.JPG\t1,500\n")
    assert_command_fails("compare orb-lsh --data photos --truth bad.tsv", 1, "bad.tsv:1", "1,500")


def test_an_unreadable_photo_is_named(photos):
    Path("photos/empty.jpg").touch()
    assert "empty.jpg" in run_vidx("compare orb-lsh --data photos --rounds 2", 5).stderr
