"""An invalid manifest on the plugin path fails only the uses of its plugin."""

from pathlib import Path

import pytest
from support import assert_command_fails, run_and_get_column, run_vidx

pytestmark = pytest.mark.usefixtures("indexed_vectors")

VALID_KEYS = "abi = 1\nlibrary = other.so\n"


@pytest.fixture(autouse=True)
def set_plugin_path(monkeypatch, tmp_path):
    (tmp_path / "plugins").mkdir()
    monkeypatch.setenv("VIDX_PLUGIN_PATH", f"{tmp_path}/plugins:{tmp_path}/plugins")


def write_manifest(keys):
    Path("plugins/invalid.ini").write_text(f"[plugin]\n{keys}")


@pytest.mark.parametrize(
    ("keys", "backend", "status", "cause"),
    [
        (f"kind = other\nversion = one\n{VALID_KEYS}", "other", 1, "invalid.ini:3"),
        (f"kind = other\nversion = one\n{VALID_KEYS}", "other/1", 2, "invalid.ini:3"),
        ("kind = other\nversion = 1\nabi = 1\n", "other/1", 1, "plugin.library"),
        (f"kind = other\nversion = 1\nno value\n{VALID_KEYS}", "other", 1, "invalid.ini:4"),
        (f"version = 1\n{VALID_KEYS}", "other", 2, "plugin.kind"),
        (f"kind = Other!\nversion = 1\n{VALID_KEYS}", "other", 2, "cannot be a kind"),
        (f"kind = ivfpq\nversion = 2\n{VALID_KEYS}", "ivfpq", 1, "two manifests declare ivfpq/2"),
        ("kind = flat\nversion = 2\n", "flat", 1, "plugin.abi"),
    ],
)
def test_only_a_use_of_the_plugin_fails(keys, backend, status, cause):
    write_manifest(keys)
    assert run_and_get_column("query v q.npy -k 1", "id") == ["0", "1", "2"]
    run_vidx("add v q.npy")
    run_vidx("rebuild v")
    run_vidx("add new base.npy -b ivfpq/1")
    listing = run_vidx("plugin list")
    assert "hn-exact" in listing.stdout
    assert cause in listing.stderr
    assert_command_fails(f"add failing base.npy -b {backend}", status, "invalid.ini", cause)
    assert_command_fails("plugin check plugins/invalid.ini", 1, cause)


def test_an_index_of_a_duplicated_plugin_names_both_manifests():
    write_manifest(f"kind = flat\nversion = 1\n{VALID_KEYS}")
    assert_command_fails("query v q.npy", 1, "invalid.ini", "flat-1.ini")


def test_a_config_file_may_keep_a_section_for_the_plugin():
    write_manifest("kind = other\nversion = 1\n")
    Path("settings.ini").write_text("[other]\nkey = 1\n")
    assert run_and_get_column("query v q.npy -k 1 -c settings.ini", "id") == ["0", "1", "2"]
