"""Reading photos, naming them, and the root."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    assert_command_fails,
    draw_scene,
    execute_sql,
    get_info,
    hash_directory,
    require_json,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
)

pytestmark = pytest.mark.usefixtures("photos")

NAMES = [f"{directory}/{file}" for directory in "abc" for file in ("1.jpg", "2.JPG")]


def get_names(index="p"):
    return [name for (name,) in execute_sql(index, "SELECT name FROM labels ORDER BY id")]


def test_each_photo_finds_its_overlapping_photo():
    Path("photos/notes.txt").write_text("not a photo")
    draw_scene(9, path="photos/.thumbnails/hidden.jpg")
    Path("photos/a/loop").symlink_to("..")
    run_vidx("add p photos")
    rows = run_and_parse_tsv("query p --all -k 1")
    assert list(rows[0]) == ["query", "rank", "id", "name", "score", "evidence"]
    assert [(row["query"], row["name"]) for row in rows] == [
        (NAMES[i], NAMES[i ^ 1]) for i in range(6)
    ]
    assert run_and_get_column("query p photos/b/1.jpg -k 2", "name") == NAMES[2:4]
    assert (
        run_and_get_column("query p photos/b/1.jpg -k 1 --exclude-same-source", "name")
        == NAMES[3:4]
    )
    run_vidx("add q photos --threads 1")
    assert hash_directory("p/assets") == hash_directory("q/assets")


def test_image_variants_are_read_equivalently():
    image = draw_scene(0)
    gray = np.asarray(image.convert("L"))
    os.mkdir("variants")
    image.convert("CMYK").save("variants/cmyk.jpg", quality=95)
    image.convert("P", palette=Image.Palette.ADAPTIVE).save("variants/palette.png")
    image.convert("RGBA").save("variants/alpha.png")
    image.save("variants/progressive.jpeg", progressive=True, quality=95)
    image.save("variants/ünï cödé.tif")
    image.save("variants/plain.ppm")
    image.save("variants/web.webp", lossless=True)
    image.resize((4000, 3000), Image.Resampling.BICUBIC).save("variants/large.jpg")
    image.resize((2000, 1500), Image.Resampling.BICUBIC).save(
        "variants/large.png", compress_level=1
    )
    Image.fromarray(gray).save("variants/gray.jpg", quality=95)
    Image.fromarray(gray.astype(np.uint16) * 257).save("variants/deep.png")
    run_vidx("add p photos/a/1.jpg photos/b photos/c -s extract.max_size=400")
    assert run_and_get_column("query p variants -k 1", "name") == ["a/1.jpg"] * 11


def test_exif_orientation_is_undone():
    method = Image.Transpose
    transposes = [
        method.FLIP_LEFT_RIGHT,
        method.ROTATE_180,
        method.FLIP_TOP_BOTTOM,
        method.TRANSPOSE,
        method.ROTATE_90,
        method.TRANSVERSE,
        method.ROTATE_270,
    ]
    image = draw_scene(0).convert("L")
    image.save("upright.tif")
    run_vidx("add upright upright.tif")
    for orientation, transpose in enumerate(transposes, 2):
        image.transpose(transpose).save("transposed.tif", tiffinfo={274: orientation})
        run_vidx(f"add {orientation} transposed.tif")
        assert hash_directory(f"{orientation}/assets") == hash_directory("upright/assets")
    exif = Image.Exif()
    exif[274] = 2
    image.transpose(transposes[0]).save("mirrored.jpg", exif=exif, quality=98)
    run_vidx("add p photos")
    assert run_and_get_column("query p mirrored.jpg -k 1", "name") == ["a/1.jpg"]


def test_unreadable_photos_are_named_and_blank_ones_are_indexed():
    Path("photos/corrupt.jpg").write_bytes(Path("photos/a/1.jpg").read_bytes()[:9000])
    draw_scene(5, path="photos/corrupt.png")
    os.truncate("photos/corrupt.png", 9000)
    Path("photos/empty.jpg").touch()
    Path("photos/drawing.png").write_text(
        "<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9'/>"
    )
    Image.new("L", (300, 300)).save("photos/z-blank.png")
    Image.new("L", (1, 1)).save("photos/z-tiny.png")
    for _ in range(2):
        messages = run_vidx("add p photos", 5).stderr.splitlines()
        assert [line.split()[2] for line in messages if line.startswith("vidx: skipped")] == [
            f"photos/{name}:" for name in ("corrupt.jpg", "corrupt.png", "drawing.png", "empty.jpg")
        ]
    assert get_names() == [*NAMES, "z-blank.png", "z-tiny.png"]
    assert run_and_parse_tsv("query p --name z-blank.png --name z-tiny.png") == []
    run_vidx("query p photos/corrupt.jpg photos/a", 5)


def test_changed_photos_need_replace():
    run_vidx("add p photos photos/a --group old")
    assert "6 already added" in run_vidx("add p photos").stderr
    draw_scene(2, 30, "photos/a/1.jpg")
    draw_scene(7, 0, "photos/a/0.jpg")
    assert_command_fails("add p photos", 1, "a/1.jpg", "--replace")
    run_vidx("add p photos --replace")
    assert get_names() == [*NAMES, "a/0.jpg"]
    assert run_and_get_column("query p --id 0 -k 1 --group old", "name")[0].startswith("c/")


def test_groups_and_scope():
    run_vidx("add p photos/a photos/b/1.jpg --group spring")
    run_vidx("add p photos/b/2.JPG photos/c --group autumn")
    assert run_and_get_column("query p --name b/1.jpg --scope other -k 1", "name") == ["b/2.JPG"]
    assert set(run_and_get_column("query p --name b/1.jpg --scope same", "name")) <= set(NAMES[:2])
    assert run_and_get_column("query p photos/b/1.jpg --group autumn -k 1", "name") == ["b/2.JPG"]
    assert run_and_get_column(
        "query p photos/b/2.JPG --group autumn --scope other -k 1", "name"
    ) == ["b/1.jpg"]


def test_the_suggested_root_command_allows_an_outside_photo():
    os.rename("photos", "it's here")
    run_vidx('add p "it\'s here/a"')
    assert get_names() == ["1.jpg", "2.JPG"]
    message = assert_command_fails('add p "it\'s here/b"', 1, "outside")
    run_vidx(message.split("run: vidx ")[1])
    run_vidx('add p "it\'s here"')
    assert get_names() == NAMES


def test_photos_and_index_can_move():
    os.mkdir("project")
    os.rename("photos", "project/photos")
    run_vidx("add project/p project/photos/a --root project/photos")
    os.rename("project", "moved")
    run_vidx("add moved/p moved/photos/b")
    os.rename("moved/photos", "elsewhere")
    assert_command_fails("root moved/p moved/p", 1, "none of the index's photos")
    run_vidx("root moved/p elsewhere")
    assert "4 already added" in run_vidx("add moved/p elsewhere").stderr
    for directory in "abc":
        os.rename(f"elsewhere/{directory}", directory)
    run_vidx("root moved/p .")
    assert get_names("moved/p") == NAMES
    assert get_info("moved/p")["root"] == os.getcwd()


def test_other_extractors_are_rejected():
    np.save("photos/set.npy", np.zeros((3, 32), np.uint8))
    run_vidx("add p photos -s extract.features=300")
    run_vidx("add sets photos/set.npy -b orb-lsh")
    assert_command_fails("add p photos/set.npy", 1, "set.npy is a vector file", "holds photos")
    assert_command_fails("add sets photos/a", 1, "feature sets", "1.jpg")
    assert_command_fails("add p photos -s extract.features=400", 2, "300", "400")
    assert_command_fails("add new photos -s extract.feature=400", 2, "did you mean 'features'")
    assert_command_fails("add new photos/a -b flat", 1, "the index holds vectors")
    assert_command_fails("add photos p", 2, "not an index")


def test_special_characters_in_names_are_escaped():
    special_names = ["tab\t'; DROP TABLE labels; --.jpg", "line\n\x1b[31m<b>.jpg", "\udcff.jpg"]
    for name in special_names:
        shutil.copy("photos/a/1.jpg", f"photos/{name}")
    run_vidx("add p photos")
    command_line = f"query p --name {shlex.quote(special_names[0])} -k 3"
    assert run_and_get_column(command_line, "name") == [
        "a/1.jpg",
        "line\\n\\x1b[31m<b>.jpg",
        "\udcff.jpg",
    ]
    assert "\x1b" not in run_vidx(command_line).stdout
    require_json()
    rows = json.loads(run_vidx(f"{command_line} --format json").stdout)
    assert [row["name"] for row in rows] == ["a/1.jpg", special_names[1], "\\xff.jpg"]


def test_a_root_with_other_photos_of_the_same_names_is_rejected():
    run_vidx("add p photos/a")
    os.rename("photos/a", "archived")
    message = assert_command_fails("add p photos/b", 1, "does not exist")
    assert_command_fails(message.split("run: vidx ")[1], 1, "none of the index's photos")


def test_a_photo_changes_group_only_with_replace():
    run_vidx("add p photos/a")
    assert "stay out of the group 'g'" in run_vidx("add p photos/a --group g").stderr
    assert run_and_parse_tsv("query p --all --group g") == []
    run_vidx("add p photos/a --group g --replace")
    assert run_and_get_column("query p --all --group g", "id") == ["1", "0"]
