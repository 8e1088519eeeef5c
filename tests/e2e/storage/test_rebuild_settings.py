"""Which backends and settings a rebuild keeps, and how it reports the others."""

from pathlib import Path

import pytest
from support import assert_command_fails, get_info, run_and_parse_tsv, run_vidx, save_feature_sets

pytestmark = pytest.mark.usefixtures("base_vectors")


@pytest.mark.parametrize("backend", ["flat/1", "hn-exact/2", "ivfpq/1"])
def test_a_new_wrapper_wraps_the_current_backend(backend):
    run_vidx(f"add v base.npy -b {backend}")
    messages = run_vidx("rebuild v -b buffer-merge").stderr
    assert get_info("v")["buffer-merge.main"] == backend
    assert f"index.backend: {backend} -> buffer-merge/1" in messages
    assert run_and_parse_tsv("rebuild v -b buffer-merge") == []


@pytest.mark.parametrize(
    ("option", "child"),
    [
        ("-s buffer-merge.main=hn-exact", "hn-exact/2"),
        ("-s ivfpq.nlist=8", "ivfpq/2"),
        ("-c unused.ini", "flat/1"),
    ],
)
def test_a_setting_selects_another_child(indexed_vectors, option, child):
    Path("unused.ini").write_text("[ivfpq]\nnlist = 8\n")
    run_vidx(f"rebuild v -b buffer-merge {option}")
    assert get_info("v")["buffer-merge.main"] == child


def test_nested_wrappers_wrap_the_current_backend(indexed_vectors):
    run_vidx("rebuild v -b test-wrapper-1 -s test-wrapper-1.inner=buffer-merge")
    assert get_info("v")["buffer-merge.main"] == "flat/1"
    run_vidx("rebuild v -b buffer-merge")
    assert get_info("v")["buffer-merge.main"] == "flat/1"


def test_settings_carry_over_to_another_version():
    run_vidx("add v base.npy -b ivfpq/2 -s ivfpq.nlist=7 -s ivfpq.nprobe=3 -s ivfpq.rerank=9")
    assert run_and_parse_tsv("rebuild v -b ivfpq/1") == [
        {"setting": "index.backend", "before": "ivfpq/2", "after": "ivfpq/1"},
        {"setting": "ivfpq.rerank", "before": "9", "after": ""},
    ]
    assert (get_info("v")["ivfpq.nlist"], get_info("v")["ivfpq.nprobe"]) == ("7", "3")


def test_a_default_follows_the_version_and_an_invalid_value_is_rejected():
    key = "orb-lsh.max_features_per_set"
    save_feature_sets("sets", 4)
    run_vidx("add v sets -b orb-lsh/1")
    assert f"{key}: 512 -> 2048" in run_vidx("rebuild v -b orb-lsh/2").stderr
    run_vidx(f"rebuild v -s {key}=3000")
    assert_command_fails("rebuild v -b orb-lsh/1", 2, key, "3000")
    run_vidx(f"rebuild v -b orb-lsh/1 -s {key}=100")
    run_vidx("rebuild v -b orb-lsh/2")
    assert get_info("v")[key] == "100"
