"""Which files `add` and `query` read, and what they report about the others."""

import os
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    assert_command_fails,
    draw_scene,
    execute_sql,
    get_info,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
    save_feature_sets,
)

PHOTO_NAMES = [f"{directory}/{file}" for directory in "abc" for file in ("1.jpg", "2.JPG")]
requires_photos = pytest.mark.usefixtures("photos")


def get_names(index):
    return [name for (name,) in execute_sql(index, "SELECT name FROM labels ORDER BY id")]


def get_first_values(index, count):
    ids = " ".join(map(str, range(count)))
    return [
        float(values.split(",")[0]) for values in run_and_get_column(f"get {index} {ids}", "values")
    ]


@requires_photos
def test_ignored_files_are_counted_by_suffix():
    for name in "a/1.xmp", "b/1.XMP", "clip.mov", "README", ".DS_Store", ".cache/x.jpg":
        Path("photos", name).parent.mkdir(exist_ok=True)
        Path("photos", name).touch()
    expected = [
        "vidx: ignored 1 directory: 1 .cache",
        "vidx: ignored 5 files: 2 .xmp, 1 .mov, 1 hidden, 1 without a suffix",
    ]
    for _ in range(2):  # the second add also finds the index in the directory
        assert run_vidx("add photos/p photos").stderr.splitlines()[:-1] == expected
    assert run_vidx("query photos/p photos").stderr.splitlines() == expected


@requires_photos
@pytest.mark.parametrize("name", ["scan.pic", "scan", "rows.npy"])
def test_an_unsupported_argument_is_an_error(name):
    run_vidx("add p photos/a/1.jpg --root photos")
    shutil.copy("photos/b/1.jpg", f"photos/{name}")
    for command in "add", "query":
        assert f"skipped photos/{name}" in run_vidx(f"{command} p photos/c photos/{name}", 5).stderr
        assert_command_fails(f"{command} p photos/{name}", 1, name)
    assert get_names("p") == ["a/1.jpg", "c/1.jpg", "c/2.JPG"]


@requires_photos
def test_photos_without_features_are_named():
    Image.new("L", (300, 300)).save("photos/blank.png")
    Image.new("RGB", (2, 2), "red").save("photos/tiny.png")
    for command_line in "add p photos", "query p photos":
        reported_paths = [
            text.split()[1]
            for text in run_vidx(command_line).stderr.splitlines()
            if "no features" in text
        ]
        assert reported_paths == ["photos/blank.png", "photos/tiny.png"]


@requires_photos
@pytest.mark.parametrize(
    "directory", ["@eaDir", "#recycle", "$Recycle.Bin", "__MACOSX", "@Recently-Snapshot"]
)
def test_system_directories_are_ignored(directory):
    draw_scene(0, path=f"photos/a/{directory}/1.jpg/thumbnail.jpg")
    assert f"ignored 1 directory: 1 {directory}" in run_vidx("add p photos").stderr
    assert get_names("p") == PHOTO_NAMES
    run_vidx(f"add p 'photos/a/{directory}/' photos/a/1.jpg")
    assert get_names("p") == PHOTO_NAMES
    run_vidx(f"add p 'photos/a/{directory}'")
    assert get_names("p")[-1] == f"a/{directory}/1.jpg/thumbnail.jpg"


@requires_photos
def test_a_file_with_several_paths_is_one_item():
    os.symlink("b/1.jpg", "photos/0-best.jpg")
    os.symlink("c", "photos/0-album")
    os.link("photos/a/1.jpg", "photos/z.jpg")
    shutil.copy("photos/a/1.jpg", "photos/copy.jpg")
    assert "ignored 4 files: 4 linked" in run_vidx("add p photos").stderr
    os.link("photos/a/2.JPG", "photos/0.jpg")
    for path in "photos", "photos/0.jpg", "photos/0-album", "photos --replace":
        assert "Nothing was added" in run_vidx(f"add p {path}").stderr
    assert get_names("p") == [*PHOTO_NAMES, "copy.jpg"]

    run_vidx("add q photos/0-best.jpg")
    run_vidx("add q photos/b")
    assert get_names("q") == ["0-best.jpg", "b/2.JPG"]


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_a_directory_of_shards_is_read_in_numeric_order(dtype):
    os.mkdir("shards")
    for number in range(11):
        np.save(f"shards/part-{number}.npy", np.full((1, 8), number, dtype))
    np.save("shards/ids.npy", np.arange(11))
    Path("shards/_SUCCESS").touch()
    assert "ignored 1 file" in run_vidx("add v shards --ids shards/ids.npy").stderr
    assert get_first_values("v", 11) == list(range(11))
    os.remove("shards/ids.npy")
    assert run_and_get_column("query v shards -k 1", "id") == list(map(str, range(11)))
    run_vidx(
        "compare flat hn-exact --data shards --queries shards/part-3.npy --rounds 2 --fail-below 1"
    )


def test_a_directory_of_binary_descriptors_is_feature_sets():
    save_feature_sets("sets", 3)
    run_vidx("add s sets")
    assert get_info("s")["items"] == "3"
    run_vidx("add v sets -b flat")
    assert get_info("v")["items"] == "60"


@pytest.mark.usefixtures("base_vectors")
def test_a_directory_of_mixed_formats_is_rejected():
    Path("truth.ivecs").write_bytes(np.array([5, 0, 0, 0, 0, 0], "<i4").tobytes())
    assert_command_fails("add v .", 1, "q.npy", "truth.ivecs", "different formats")


@pytest.mark.parametrize("name", ["rows.pt", "rows.mat"])
def test_an_unknown_vector_format_gets_no_message_about_extractors(name):
    Path(name).write_bytes(b"12345678")
    message = assert_command_fails(f"add v {name}", 1, name, "unsupported file type", "npy")
    assert "orb" not in message
    assert "jpg" not in message


@requires_photos
@pytest.mark.usefixtures("indexed_vectors")
def test_mixed_kinds_of_input_are_rejected():
    assert_command_fails(
        "add new base.npy photos", 1, "base.npy is a vector file", "1.jpg is a photo"
    )
    assert_command_fails("add v photos", 1, "1.jpg", "the index holds vectors")
    assert_command_fails("query v photos/a/1.jpg", 1, "1.jpg", "the index holds vectors")


def normalize(form, text):
    return unicodedata.normalize(form, text)


@pytest.mark.parametrize(
    "stored_name",
    [
        normalize("NFD", "café.jpg"),
        normalize("NFC", "서울/한글"),
        normalize("NFC", "Zürich/") + normalize("NFD", "Grüße が"),
        "Vi\u00ea\u0323t",
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_names_and_groups_are_found_in_any_normalization_form(stored_name, form):
    np.save("rows.npy", np.eye(3))
    Path("names.txt").write_text(f"{stored_name}x\n{stored_name}\ncafe.jpg\n")
    run_vidx(f"add v rows.npy --names names.txt --group '{stored_name}'")
    requested_name = normalize(form, stored_name)
    assert run_and_get_column(f"get v --name '{requested_name}'", "id") == ["1"]
    assert (
        len(run_and_parse_tsv(f"query v --name '{requested_name}' --group '{requested_name}'")) == 2
    )
    assert_command_fails(f"get v --name '{requested_name}y'", 1, "no item named")
    assert "Removed 1 item" in run_vidx(f"remove v --name '{requested_name}'").stderr
    assert "Removed 2 items" in run_vidx(f"remove v --group '{requested_name}'").stderr


def test_an_exact_name_has_priority_and_an_ambiguous_one_is_rejected():
    composed, decomposed = "\u00e9", "e\u0301"
    np.save("rows.npy", np.eye(2))
    Path("names.txt").write_text(f"{composed * 2}\n{decomposed * 2}\n")
    run_vidx("add v rows.npy --names names.txt")
    assert run_and_get_column(f"get v --name {decomposed * 2}", "id") == ["1"]
    assert_command_fails(f"remove v --name {composed}{decomposed}", 1, "ambiguous")
