"""INI files and settings."""

from pathlib import Path

import pytest
from support import assert_command_fails, get_info, run_and_get_column, run_vidx

pytestmark = pytest.mark.usefixtures("base_vectors")

CANONICAL_INI = "[index]\nbackend = flat\nmetric = cosine ; why\n\n[flat]\nblock_rows = 7\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CANONICAL_INI.replace("\n", "\r\n"),
        CANONICAL_INI.replace("\n", "\r"),
        CANONICAL_INI.upper(),
        CANONICAL_INI.replace(";", " #"),
        CANONICAL_INI.replace("\n", "\n  \t"),
        CANONICAL_INI.replace("flat\n", '"flat"\n')
        .replace("cosine", "'cosine'")
        .replace("[index]", "[ index ]"),
        "# " + "long " * 100 + "\n" + CANONICAL_INI.rstrip(),
        CANONICAL_INI + "[orb-lsh]\nmax_bucket_postings = 9\n",
    ],
)
def test_formatting_variants_are_parsed_identically(text):
    for name, content in [("canonical", CANONICAL_INI), ("variant", text)]:
        Path(f"{name}.ini").write_bytes(content.encode())
        run_vidx(f"add {name} base.npy -c {name}.ini")
    assert get_info("canonical")["flat.block_rows"] == "7"
    assert get_info("variant") | {"path": ""} == get_info("canonical") | {"path": ""}


@pytest.mark.parametrize(
    ("text", "fragments"),
    [
        ("[index]\n\nmetrc = l2", ["bad.ini:3", "did you mean 'metric'", "backend"]),
        ("[index]\nmetric = euclid", ["bad.ini:2", "l2|ip|cosine", "'euclid'"]),
        ("[index]\nbackend = flta", ["bad.ini:2", "did you mean 'flat/1'"]),
        ("[index]\nbackend = flat/9", ["flat/9", "not installed"]),
        ("[index]\nbackend = hn-exact/1\nmetric = l2", ["bad.ini:3", "it has: ip"]),
        ("[indx]\nmetric = l2", ["bad.ini:2", "did you mean [index]"]),
        ("[flat]\nblock_rows = 0", ["bad.ini:2", "from 1 to 65536"]),
        ("[index]\nmetric = l2\nmetric = ip", ["bad.ini:3", "already set"]),
        ("metric = l2", ["bad.ini:1", "[section]"]),
        ("[index]\nmetric l2", ["bad.ini:2", "key = value"]),
        ("[index]\nbackend = " + "x" * 300, ["bad.ini:2", "longer than"]),
        ("[index]".encode("utf-16").decode("latin-1"), ["bad.ini", "UTF-16"]),
    ],
)
def test_an_error_names_its_line(text, fragments):
    Path("bad.ini").write_text(text, encoding="latin-1")
    assert_command_fails("add v base.npy -c bad.ini", 2, *fragments)


def test_invalid_flags_are_rejected():
    assert_command_fails("add v base.npy -c absent.ini", 2, "absent.ini")
    assert_command_fails("add v base.npy -s metric=l2", 2, "section")
    assert_command_fails("add v base.npy -s index.metric", 2, "section.key=value")
    assert_command_fails("add v base.npy --threads 0", 2, "threads")
    assert_command_fails("add v base.npy -b flat -s orb-lsh.max_bucket_postings=3", 2, "no effect")
    assert_command_fails("add v base.npy", 2, "VIDX_SIMD", env={"VIDX_SIMD": "mmx"})
    assert_command_fails("add v", 2, "usage")
    assert_command_fails("ad v base.npy", 2, "not a command")


def test_build_time_settings_change_only_by_rebuild():
    run_vidx("add v base.npy -b flat")
    assert_command_fails("add v q.npy -s index.metric=ip", 2, "l2", "ip", "rebuild")
    assert_command_fails("query v q.npy -b hn-exact", 2, "flat/1", "rebuild")
    assert (
        run_and_get_column("query v q.npy -k 1 -b flat -s flat.block_rows=3", "score") == ["0"] * 3
    )
    assert_command_fails(
        "rebuild v -b hn-exact/1 -s index.metric=ip -s hn-exact.major_dims=2", 1, "id 0", "HN"
    )
    run_vidx("rebuild v -s index.metric=cosine")
    assert run_and_get_column("query v q.npy -k 1", "score") == ["1"] * 3


def test_every_command_has_help_with_examples():
    commands = run_vidx("--help").stdout.split("Commands:\n")[1].split("\n\n")[0].splitlines()
    assert len(commands) >= 9
    for name in (line.split()[0] for line in commands):
        assert f"Examples:\n  vidx {name}" in run_vidx(f"{name} --help").stdout
