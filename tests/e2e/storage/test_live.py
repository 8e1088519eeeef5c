"""The write buffer, reading stored items, and what compaction removes."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import (
    assert_command_fails,
    execute_sql,
    get_info,
    require_json,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
    save_feature_sets,
)


def test_get(indexed_vectors):
    rows = np.random.default_rng(0).standard_normal((2, 5)).astype(np.float32)
    np.save("more.npy", rows)
    Path("names.txt").write_text("one\ntwo\n")
    run_vidx("add v more.npy --names names.txt")
    results = run_and_parse_tsv("get v --name two --name one")
    assert [(row["id"], row["name"]) for row in results] == [("51", "two"), ("50", "one")]
    assert (np.float32([row["values"].split(",") for row in results]) == rows[::-1]).all()
    run_vidx("get v 51 3 -o out.npy")
    assert (np.load("out.npy") == [rows[1], indexed_vectors[3]]).all()
    run_vidx("remove v 3")
    assert_command_fails("get v 51 3 -o out.npy", 1, "no item with the id 3")
    assert_command_fails("get v --name three", 1, "three")
    assert_command_fails("get v 1 -o absent/out.npy", 1, "absent/out.npy")
    assert_command_fails("get v", 2, "ids or --name")
    require_json()
    assert json.loads(run_vidx("get v 4 --format json").stdout) == [
        {"id": 4, "name": None, "values": indexed_vectors[4].tolist()}
    ]


def test_get_descriptors():
    save_feature_sets("sets", 3)
    run_vidx("add v sets")
    run_vidx("get v --name 0001.npy -o out.npy")
    assert np.array_equal(np.load("out.npy"), np.load("sets/0001.npy"))
    assert run_and_get_column("get v 2", "values") == [
        ",".join(map(str, descriptor)) for descriptor in np.load("sets/0002.npy")
    ]
    assert_command_fails("get v 0 1 -o out.npy", 2, "only one photo")


@pytest.mark.parametrize("backend", ["flat", "hn-exact", "ivfpq", "buffer-merge"])
def test_compact_leaves_nothing_of_removed_items(backend):
    rows = np.random.default_rng(0).standard_normal((900, 64)).astype(np.float32)
    for name, part in (("first", slice(600)), ("second", slice(600, None))):
        np.save(name, rows[part])
        Path(f"{name}.txt").write_text("\n".join(f"secret-{i}-" for i in range(900)[part]))
        run_vidx(f"add v {name}.npy --names {name}.txt --group {name}-group -b {backend}")

    def read_index_bytes():
        return b"".join(path.read_bytes() for path in Path("v").rglob("*") if path.is_file())

    before = read_index_bytes()
    removed_ids = [*range(0, 600, 3), *range(600, 900)]
    assert all(rows[i, :4].tobytes() in before for i in removed_ids)
    run_vidx(f"remove v {' '.join(map(str, removed_ids))}")
    run_vidx("compact v")
    after = read_index_bytes()
    assert not any(
        rows[i, :4].tobytes() in after or b"secret-%d-" % i in after for i in removed_ids
    )
    assert b"second-group" not in after
    assert execute_sql("v", "SELECT total FROM tasks ORDER BY id") == [(600,), (0,), (0,), (0,)]
    np.save("remaining.npy", np.delete(rows, removed_ids, 0))
    Path("remaining.txt").write_text("\n".join(f"secret-{i}-" for i in range(600) if i % 3))
    run_vidx(f"add reference remaining.npy --names remaining.txt -b {backend}")
    run_vidx("compact reference")
    reference_size = sum(
        path.stat().st_size for path in Path("reference").rglob("*") if path.is_file()
    )
    assert len(after) <= reference_size + 3 * 4096  # a list of ids, rounded up to whole chunks


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE tail SET vector = zeroblob(20) WHERE id = 7",
        "UPDATE tail SET id = 99 WHERE id = 7",
        "UPDATE tail SET group_name = 'g' WHERE id = 7",
        "UPDATE removals SET row = row + 1",
    ],
)
def test_a_corrupt_journal_fails_the_query(base_vectors, statement):
    run_vidx("add v base.npy -b buffer-merge")
    run_vidx("remove v 3")
    execute_sql("v", statement)
    assert_command_fails("query v q.npy", 3, "catalog.db", "checksum")


def test_the_buffer_scores_as_the_main_backend_does(base_vectors):
    settings = "-s hn-exact.normalize=true -s hn-exact.major_dims=2"
    wrapper_options = (
        "-b buffer-merge -s buffer-merge.main=hn-exact/1 -s buffer-merge.merge_threshold=9"
    )
    for index, backend in (("plain", "-b hn-exact/1"), ("v", wrapper_options)):
        for file in ("base.npy", "q.npy"):
            run_vidx(f"add {index} {file} {backend} {settings}")
    assert (get_info("v")["tail"], get_info("v")["metric"]) == ("3", "ip")
    assert run_and_parse_tsv("query v --all") == run_and_parse_tsv("query plain --all")


def test_extracted_vectors_are_buffered_too():
    Path("texts").mkdir()
    for word in ["banana", "melon", "plum"]:
        Path(f"texts/{word}.txt").write_text(word)
        run_vidx("add v texts -b buffer-merge -s extract.kind=letters")
    Path("texts/plum.txt").write_text("lemon")
    run_vidx("add v texts --replace")
    assert (get_info("v")["tail"], get_info("v")["segments"]) == ("3", "0")
    assert run_and_get_column("query v --text lemon -k 2", "name") == ["melon.txt", "plum.txt"]
