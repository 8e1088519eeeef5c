"""Adding and querying vector files."""

import json
import resource
import signal
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import (
    IS_SANITIZED,
    assert_command_fails,
    execute_sql,
    get_info,
    has_plugin,
    hash_directory,
    require_json,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
)


def save_vecs(path, vectors):
    Path(path).write_bytes(b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in vectors))


def save_bin(path, vectors):
    Path(path).write_bytes(struct.pack("<II", *vectors.shape) + vectors.tobytes())


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_flat_agrees_with_float64_despite_a_large_offset(metric):
    vectors = (np.random.default_rng(0).normal(size=(300, 100)) + 10_000).astype(np.float32)
    np.save("base.npy", vectors[5:])
    np.save("q.npy", vectors[:5])
    run_vidx(f"add v base.npy -b flat -s index.metric={metric}")
    vectors_float64 = vectors.astype(np.float64)
    if metric == "cosine":
        vectors_float64 /= np.linalg.norm(vectors_float64, axis=1, keepdims=True)
    costs = (
        ((vectors_float64[:5, None] - vectors_float64[5:]) ** 2).sum(2)
        if metric == "l2"
        else -vectors_float64[:5] @ vectors_float64[5:].T
    )
    rows = run_and_parse_tsv("query v q.npy -k 7")
    assert list(rows[0]) == ["query", "rank", "id", "name", "score"]
    assert [int(row["id"]) for row in rows] == np.argsort(costs)[:, :7].ravel().tolist()
    scores = [float(row["score"]) for row in rows]
    np.testing.assert_allclose(scores, abs(np.sort(costs)[:, :7].ravel()), rtol=1e-13)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        *[
            ("x.npy", lambda p, v, dtype=dtype: np.save(p, v.astype(dtype)))
            for dtype in ["<f2", ">f4", "<f8", ">f8", "u1", ">i2", "<i8"]
        ],
        ("x.npy", lambda p, v: np.save(p, np.asfortranarray(v))),
        ("x.fvecs", save_vecs),
        ("x.BVECS", lambda p, v: save_vecs(p, v.astype("u1"))),
        ("x.fbin", save_bin),
        ("x.u8bin", lambda p, v: save_bin(p, v.astype("u1"))),
    ],
)
def test_every_format_gives_the_same_files(indexed_vectors, name, save):
    save(name, indexed_vectors)
    run_vidx(f"add other {name} -b flat")
    assert hash_directory("other/assets") == hash_directory("v/assets")
    Path(name).write_bytes(Path(name).read_bytes()[:-1])
    assert_command_fails(f"add v {name}", 1, name, "truncated")


def test_hdf5_gives_items_queries_and_the_metric(base_vectors):
    with h5py.File("set.hdf5", "w") as file:
        file["train"], file["test"] = base_vectors, base_vectors[7:9]
        file.attrs["distance"] = "angular"
    if not has_plugin("hdf5-reader"):
        assert_command_fails("add v set.hdf5", 1, "cannot read HDF5")
        return
    run_vidx("add v set.hdf5")
    assert get_info("v")["metric"] == "cosine"
    assert run_and_get_column("query v set.hdf5 -k 1", "id") == ["7", "8"]
    Path("partial.hdf5").write_bytes(Path("set.hdf5").read_bytes()[:900])
    assert_command_fails("add v partial.hdf5", 1, "partial.hdf5", "truncated")


@pytest.mark.parametrize("index", ["v", "absent"])
def test_invalid_files_change_nothing(indexed_vectors, index):
    indexed_vectors[37, 2] = np.nan
    np.save("nan.npy", indexed_vectors)
    np.save("cube.npy", np.zeros((2, 2, 2)))
    np.save("words.npy", np.array([["a"]]))
    np.save("wide.npy", np.ones((2, 9)))
    np.save("huge.npy", np.full((1, 5), 1e300))
    Path("text.npy").write_text("1, 2, 3, 4, 5, 6, 7")
    Path("oversized.fbin").write_bytes(struct.pack("<II", 2**32 - 1, 2**16))
    save_vecs("ragged.fvecs", [np.ones(length, "f4") for length in (5, 4, 6)])
    assert_command_fails(f"add {index} missing.npy", 1, "missing.npy", "No such file")
    assert_command_fails(f"add {index} q.npy nan.npy", 1, "nan.npy", "row 37", "NaN")
    assert_command_fails(f"add {index} q.npy wide.npy", 1, "wide.npy", "dimension 9", "has 5")
    assert_command_fails(f"add {index} cube.npy", 1, "3 dimensions")
    assert_command_fails(f"add {index} words.npy", 1, "<U1")
    assert_command_fails(f"add {index} huge.npy", 1, "too large")
    assert_command_fails(f"add {index} text.npy", 1, "not a .npy")
    assert_command_fails(f"add {index} oversized.fbin", 1, "truncated")
    assert_command_fails(f"add {index} ragged.fvecs", 1, "row 1 has 4")


def test_invalid_queries_are_rejected(indexed_vectors):
    np.save("zero.npy", np.zeros(5))
    np.save("wide.npy", np.ones(6))
    assert_command_fails(
        "add c q.npy zero.npy -s index.metric=cosine", 1, "zero.npy", "row 0", "zeros"
    )
    assert_command_fails("query v wide.npy", 1, "dimension 6")
    assert_command_fails("query v --id 50", 1, "id 50")
    assert_command_fails("query v --name x", 1, "'x'")
    assert_command_fails("query v --id -1", 2, "-1")
    assert_command_fails("query v --id 9223372036854775808", 2)
    assert_command_fails("query v --all -k 0", 2, "-k")
    assert_command_fails("query v --all --min-evidence 2", 2, "evidence")
    assert_command_fails("query v q.npy --all", 2, "one of")
    assert_command_fails("query v q.npy --scope same", 2, "group")
    assert_command_fails("query v --text cat", 2, "text")
    assert_command_fails("query v --all --bogus", 2, "--bogus")
    assert_command_fails("query absent --all", 1, "no index")


def test_short_lists_radius_and_duplicates():
    np.save("x.npy", np.array([[0], [0], [1], [2], [0]], "f4"))
    np.save("none.npy", np.zeros((0, 1)))
    run_vidx("add v none.npy")
    assert run_and_parse_tsv("query v x.npy") == []
    run_vidx("add v x.npy")
    assert run_and_get_column("query v --id 1 -k 99", "id") == ["0", "4", "2", "3"]
    assert run_and_get_column("query v --id 4 -k 1", "id") == ["0"]
    assert run_and_get_column("query v --id 3 --radius 1", "id") == ["2"]


def test_repeating_an_add_changes_nothing_while_its_items_live(indexed_vectors):
    before = hash_directory("v")
    assert "already added" in run_vidx("add v base.npy").stderr
    assert hash_directory("v") == before
    run_vidx("add v base.npy q.npy q.npy")
    assert get_info("v")["items"] == "53"
    run_vidx("add v q.npy --group other")
    run_vidx("compact v")
    assert "already added" in run_vidx("add v q.npy base.npy").stderr
    run_vidx("remove v 50")
    run_vidx("add v q.npy")
    assert get_info("v")["items"] == "56"


def test_a_killed_add_resumes_to_the_same_files(base_vectors):
    run_vidx("add reference base.npy -b test-trained")
    run_vidx("add v base.npy -b test-trained", -signal.SIGKILL, env={"VIDX_TEST_KILL_AT_ID": "24"})
    assert (get_info("v")["items"], get_info("v")["unfinished_adds"]) == ("24", "1")
    run_vidx("verify v")
    assert "Added 26" in run_vidx("add v base.npy -b test-trained").stderr
    assert hash_directory("v/assets") == hash_directory("reference/assets")
    assert run_and_parse_tsv("query v --all") == run_and_parse_tsv("query reference --all")


def test_ids_names_and_replacement(base_vectors):
    Path("ids.txt").write_bytes(b"\xef\xbb\xbf9223372036854775807\r\n\r\n 5 \r\n70")
    Path("names.txt").write_bytes('a\tb\r\n"é"\\\r\nc\r\n\r\n'.encode())
    run_vidx("add v q.npy --ids ids.txt --names names.txt")
    assert run_and_get_column("query v q.npy -k 1", "id") == [str(2**63 - 1), "5", "70"]
    assert run_and_get_column("query v q.npy -k 1", "name") == ["a\\tb", '\\"é"\\\\', "c"]
    np.save("new.npy", base_vectors[10:13])
    np.save("ids.npy", np.array([5, 6, 7], "u2"))
    assert_command_fails("add v new.npy --ids ids.npy", 1, "id 5", "--replace")
    run_vidx("add v new.npy --ids ids.npy --replace")
    assert run_and_get_column("query v new.npy -k 1", "name") == ['\\"é"\\\\', "", ""]
    for text, cause in [("1\n2\n", "2 ids for 3"), ("1\n2\n1", "twice"), ("1\n-2\n3", "bad.txt:2")]:
        Path("bad.txt").write_text(text)
        assert_command_fails("add v new.npy --ids bad.txt", 1, cause)
    require_json()
    first = json.loads(run_vidx("query v q.npy --format json").stdout)[0]
    assert first == {"query": 0, "rank": 1, "id": 2**63 - 1, "name": "a\tb", "score": 0}


def test_replacing_by_name_keeps_the_id(base_vectors):
    Path("names.txt").write_text("a\nb\nc\n")
    Path("again.txt").write_text("c\nd\na\n")
    np.save("new.npy", base_vectors[10:13])
    run_vidx("add v q.npy --names names.txt")
    assert_command_fails("add v new.npy --names again.txt", 1, "'c'")
    run_vidx("add v new.npy --names again.txt --replace")
    assert run_and_get_column("query v new.npy -k 1", "id") == ["2", "4", "0"]
    assert get_info("v")["items"] == "4"
    run_vidx("verify v")


def test_an_add_streams():
    if IS_SANITIZED:
        pytest.skip("AddressSanitizer cannot run under a memory limit")
    np.save("big.npy", np.ones((1_200_000, 32), np.uint8))  # 154 MB as float32

    def limit_heap():
        resource.setrlimit(resource.RLIMIT_DATA, (32 << 20, 32 << 20))

    run_vidx("add v big.npy -b flat --threads 1", preexec_fn=limit_heap)
    assert get_info("v")["items"] == "1200000"
    tables = [
        name for (name,) in execute_sql("v", "SELECT name FROM sqlite_master WHERE type = 'table'")
    ]
    assert sum(execute_sql("v", f"SELECT count(*) FROM {name}")[0][0] for name in tables) < 30


def test_hn_exact_1_rejects_or_normalizes():
    vectors = np.random.default_rng(0).normal(size=(2000, 24)).astype(np.float32)
    np.save("base.npy", vectors[3:])
    np.save("q.npy", vectors[:3])
    settings = "-b hn-exact/1 -s hn-exact.major_dims=4 -s hn-exact.alpha=1/32"
    assert_command_fails(f"add v base.npy {settings}", 1, "row 0", "not HN-normalized")
    assert_command_fails(
        "add v base.npy -b hn-exact/1 -s hn-exact.major_dims=24", 2, "dimension, 24"
    )
    run_vidx(f"add v base.npy {settings} -s hn-exact.normalize=true")
    for part, energy in [(vectors[:, :4], 31 / 32), (vectors[:, 4:], 1 / 32)]:
        part *= np.sqrt(energy) / np.linalg.norm(part, axis=1, keepdims=True)
    expected = np.argsort(-vectors[:3] @ vectors[3:].T)[:, :5].ravel()
    assert run_and_get_column("query v q.npy -k 5", "id") == [str(i) for i in expected]
    evaluated_count = int(run_vidx("query v q.npy -k 1 --stats").stderr.split()[3])
    assert 3 <= evaluated_count < 300
