"""Finding, checking and composing plugins."""

import os
import shutil
from pathlib import Path

import pytest
from support import (
    BUILD_DIRECTORY,
    assert_command_fails,
    get_info,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
)

pytestmark = pytest.mark.usefixtures("base_vectors")

FIXTURE_DIRECTORY = BUILD_DIRECTORY / "tests/plugins"
CUSTOM_PLUGIN_ENV = {"VIDX_PLUGIN_PATH": "custom"}


def write_manifest(
    kind="test-trained", version=1, abi=1, library=FIXTURE_DIRECTORY / "fixtures.so"
):
    Path("custom").mkdir(exist_ok=True)
    Path("custom/plugin.ini").write_text(
        f"[plugin]\nkind = {kind}\nversion = {version}\nabi = {abi}\nlibrary = {library}\n"
    )


def test_list_and_show():
    assert ("orb-lsh", "1") in {
        (row["kind"], row["version"]) for row in run_and_parse_tsv("plugin list")
    }
    properties = {row["name"]: row["value"] for row in run_and_parse_tsv("plugin show orb-lsh/1")}
    assert properties["capacity"] == "4096"
    assert "1 to 1024; default 512" in properties["orb-lsh.max_features_per_set"]


@pytest.mark.parametrize(
    ("fields", "status", "fragments"),
    [
        ({"abi": 2}, 4, ["ABI 2"]),
        ({"library": FIXTURE_DIRECTORY / "later-abi.so"}, 4, ["ABI 2"]),
        ({"library": "gone.so"}, 1, ["gone.so"]),
        ({"library": BUILD_DIRECTORY / "core/libvidx.so"}, 1, ["vidx_plugin_entry"]),
        ({"version": 7}, 1, ["disagrees", "test-trained/7", "test-trained/1"]),
        ({"version": "one"}, 1, ["plugin.ini:3"]),
    ],
)
def test_an_invalid_plugin_is_rejected(fields, status, fragments):
    write_manifest(**fields)
    assert_command_fails(
        "add v base.npy -b test-trained", status, "plugin.ini", *fragments, env=CUSTOM_PLUGIN_ENV
    )


def test_the_working_directory_is_never_searched():
    write_manifest()
    os.rename("custom/plugin.ini", "plugin.ini")
    assert_command_fails(
        "add v base.npy -b test-trained", 2, "not installed", env={"VIDX_PLUGIN_PATH": ":"}
    )


def test_an_index_can_be_rebuilt_without_its_plugin():
    run_vidx("add v base.npy -b test-trained")
    assert_command_fails("query v q.npy", 4, "needs test-trained/1", env=CUSTOM_PLUGIN_ENV)
    assert "test-trained/1" in run_vidx("info v", env=CUSTOM_PLUGIN_ENV).stdout
    run_vidx("rebuild v -b flat", env=CUSTOM_PLUGIN_ENV)
    assert run_and_get_column("query v q.npy -k 1", "id", env=CUSTOM_PLUGIN_ENV) == ["0", "1", "2"]


def test_a_shorter_vtable_loads():
    run_vidx("add v base.npy -b test-older")
    assert "model" not in get_info("v")
    assert run_and_get_column("query v q.npy -k 1", "id") == ["0", "1", "2"]


def test_a_changed_version_0_plugin_requires_a_rebuild():
    write_manifest("test-development", 0, library="development.so")
    shutil.copy(FIXTURE_DIRECTORY / "fixtures.so", "custom/development.so")
    run_vidx("add v base.npy -b test-development", env=CUSTOM_PLUGIN_ENV)
    with open("custom/development.so", "ab") as library:
        library.write(b"\0")
    assert_command_fails("query v q.npy", 4, "vidx rebuild", env=CUSTOM_PLUGIN_ENV)
    run_vidx("rebuild v", env=CUSTOM_PLUGIN_ENV)
    run_vidx("query v q.npy", env=CUSTOM_PLUGIN_ENV)


def test_an_invalid_composition_fails_at_creation():
    wrapper = "add v base.npy -b buffer-merge -s buffer-merge.main"
    assert_command_fails(f"{wrapper}=buffer-merge", 2, "only once")
    assert_command_fails(f"{wrapper}=orb-lsh", 2, "orb-lsh")
    assert_command_fails(f"{wrapper}=test-trained -s index.metric=ip", 2, "test-trained/1", "ip")
    run_vidx(f"{wrapper}=test-trained")
    assert get_info("v")["buffer-merge.main"] == "test-trained/1"


def test_an_extractor_of_vectors_and_text():
    Path("texts").mkdir()
    for word in ["banana", "cherry", "kiwi", "melon", "plum"]:
        Path(f"texts/{word}.txt").write_text(word)
    run_vidx("add v texts -b test-trained -s extract.kind=letters")
    assert run_and_get_column("query v --text lemon --text lump -k 1", "name") == [
        "melon.txt",
        "plum.txt",
    ]
    assert run_and_get_column("query v texts/kiwi.txt -k 1", "name") == ["kiwi.txt"]
