"""Indexes of each format version and each backend version, which must always open.

For a new version, run this file in an empty directory with tests/e2e on PYTHONPATH, move the
archive to tests/stored/, and add its hash to SHA256.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import (
    SOURCE_DIRECTORY,
    draw_scene,
    execute_sql,
    get_info,
    hash_directory,
    run_and_parse_tsv,
    run_vidx,
    save_feature_sets,
)

ARCHIVES = sorted((SOURCE_DIRECTORY / "tests/stored").glob("format-*.tar.xz"))

# A regenerated archive would test the current writer instead of the files that users have stored.
SHA256 = {"format-1.tar.xz": "18d58f2cad4dc04dd1420a678b0a98287fc82b27f8571097176607e2865b00e6"}

VECTOR_BACKENDS = [
    "flat/1",
    "hn-exact/1 -s hn-exact.normalize=true -s hn-exact.major_dims=2",
    "hn-exact/2",
    "ivfpq/1 -s ivfpq.nlist=4",
    "ivfpq/2 -s ivfpq.nlist=4",
    "buffer-merge/1 -s ivfpq.nlist=4 -s buffer-merge.merge_threshold=100",
]


def read_results(index):
    command_lines = [f"query {index} --id 0 --id 2 -k 5", f"query {index} --id 0 --group late"]
    return [
        get_info(index)["items"],
        *map(run_and_parse_tsv, command_lines),
        run_and_parse_tsv(f"get {index} 0")[:3],
    ]


def create_archive():
    rng = np.random.default_rng(0)
    np.save("rows.npy", rng.integers(1, 9, (280, 6)))
    np.save("late.npy", rng.integers(1, 9, (3, 6)))
    np.save("ids.npy", [2**62, 900, 800])
    Path("names.txt").write_text("one\ntwo\ndrei ü\n")
    save_feature_sets("sets", 4)
    for shift in range(4):
        draw_scene(0, 20 * shift, f"photos/{shift}.jpg")
    for number, backend in enumerate(VECTOR_BACKENDS):
        run_vidx(f"add {number}.vidx rows.npy -b {backend}")
        run_vidx(f"add {number}.vidx late.npy --ids ids.npy --names names.txt --group late")
    run_vidx("add sets.vidx sets -b orb-lsh/1 --group late")
    run_vidx("add photos.vidx photos -b orb-lsh/2 -s extract.features=50 --group late")
    indexes = sorted(path.name for path in Path().glob("*.vidx"))
    for index in indexes:
        run_vidx(f"remove {index} 1")
    run_vidx("pairs photos.vidx")
    Path("answers.json").write_text(json.dumps({index: read_results(index) for index in indexes}))
    version = execute_sql(indexes[0], "PRAGMA user_version")[0][0]
    with tarfile.open(f"format-{version}.tar.xz", "w:xz") as archive:
        for path in [*indexes, "answers.json", "late.npy"]:
            archive.add(path)


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: path.name)
def test_a_stored_index_gives_its_results_and_accepts_writes(path):
    with tarfile.open(path) as archive:
        archive.extractall()
    for index, expected in json.loads(Path("answers.json").read_text()).items():
        run_vidx(f"verify {index}")
        assert read_results(index) == expected
        if get_info(index)["item_type"] == "vectors":
            run_vidx(f"add {index} late.npy")
            assert int(get_info(index)["items"]) == int(expected[0]) + 3
        run_vidx(f"compact {index}")
        run_vidx(f"verify {index}")
    assert {row["run"] for row in run_and_parse_tsv("pairs photos.vidx")} == {"1"}


def test_no_archive_has_changed():
    assert hash_directory(SOURCE_DIRECTORY / "tests/stored") == SHA256


@pytest.mark.usefixtures("indexed_vectors")
def test_every_format_and_backend_is_stored():
    version = execute_sql("v", "PRAGMA user_version")[0][0]
    assert {path.name for path in ARCHIVES} == {
        f"format-{offset + 1}.tar.xz" for offset in range(version)
    }
    stored_backends = set()
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            archive.extractall(path.name)
        stored_backends |= {get_info(index)["backend"] for index in Path(path.name).glob("*.vidx")}
    shipped = run_and_parse_tsv("plugin list", env={"VIDX_PLUGIN_PATH": ""})
    assert stored_backends == {
        f"{row['kind']}/{row['version']}" for row in shipped if "extract-" not in row["kind"]
    }


if __name__ == "__main__":
    create_archive()
