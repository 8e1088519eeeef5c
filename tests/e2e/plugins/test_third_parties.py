"""Backends built outside the tree, against an installed prefix, and the conformance check."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import (
    BUILD_DIRECTORY,
    SOURCE_DIRECTORY,
    assert_command_fails,
    run_and_parse_tsv,
    run_shell_script,
    run_vidx,
)

SWAP_TIES = """
static vidx_status swap_ties(const vidx_query *proxy, uint32_t row, const vidx_hit *in, size_t n) {
    vidx_hit *hits = (vidx_hit *)in;
    for (size_t i = 1; i < n; i++)
        if (hits[i].score == hits[i - 1].score) {
            vidx_hit first = hits[i - 1];
            hits[i - 1] = hits[i];
            hits[i] = first;
        }
    const vidx_query *query = proxy->receiver;
    return query->emit(query, row, hits, n);
}
"""
USE_SWAP_TIES = """
    vidx_query proxy = *query;
    proxy.emit = swap_ties;
    proxy.receiver = (void *)query;
    query = &proxy;
    uint32_t count = query->items->count;
"""


def get_failed_rules(manifest, status):
    return {
        row["rule"]
        for row in run_and_parse_tsv(f"plugin check {manifest}", status=status)
        if row["result"] == "FAIL"
    }


def test_the_tutorial(install_prefix):
    blocks = re.findall(
        r"```sh\n(.*?)```", (SOURCE_DIRECTORY / "docs/plugins.md").read_text(), re.DOTALL
    )
    output = run_shell_script("".join(blocks), install_prefix)
    recalls = [float(recall) for recall in re.findall(r"B skim dims=\d+ +(\d\.\d+)", output)]
    assert len(recalls) == 3
    assert recalls[0] < recalls[1] < recalls[2] < 1
    assert re.search(r"backend +skim/2", output)
    assert Path("report.html").read_text().count("<svg") == 2


def test_a_scaffold_never_overwrites():
    run_vidx("plugin new mine")
    assert_command_fails("plugin new mine", 1, "exists")
    assert_command_fails("plugin new My.Index", 2, "lower-case")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "if (vidx_has_row(segment->allow, first + i))",
            "if (vidx_has_row(segment->live, first + i))",
            {"filters"},
        ),
        ("uint32_t count = query->items->count;", USE_SWAP_TIES, {"ordering"}),
        (
            "vidx_section header;",
            "if (*(volatile const uint8_t *)(file->bytes + 64) == 99) return VIDX_CORRUPT;"
            "vidx_section header;",
            {"truncated-segment"},
        ),
        ("vidx_score(&scorers[q],", "context->threads * vidx_score(&scorers[q],", {"thread-count"}),
    ],
    ids=["ignores the filter", "unstable ties", "reads past a short segment", "depends on threads"],
)
def test_a_broken_backend_fails_its_rule(install_prefix, old, new, expected):
    run_vidx("plugin new broken")
    source = Path("broken/broken.c").read_text().replace(".exact = true,", "")
    source = source.replace("{VIDX_L2, VIDX_IP, VIDX_COSINE}", "{VIDX_L2}")
    assert old in source
    source = source.replace("typedef struct search", SWAP_TIES + "typedef struct search")
    Path("broken/broken.c").write_text(source.replace(old, new))
    run_shell_script("meson setup out broken && meson compile -C out", install_prefix)
    assert get_failed_rules("out/broken.ini", 1) == expected


def test_a_false_claim_of_exactness_fails(install_prefix):
    run_vidx("plugin new inexact")
    source = Path("inexact/inexact.c")
    source.write_text(
        source.read_text()
        .replace("vidx_score(&scorers[q],", "(float)vidx_score(&scorers[q],")
        .replace(", VIDX_IP, VIDX_COSINE", "")
    )
    run_shell_script("meson setup out inexact && meson compile -C out", install_prefix)
    assert get_failed_rules("out/inexact.ini", 1) == {"exactness"}


@pytest.mark.parametrize(
    "manifest", sorted(BUILD_DIRECTORY.glob("plugins/[!e]*-[0-9].ini")), ids=lambda path: path.stem
)
def test_the_shipped_backends_conform(manifest):
    assert get_failed_rules(manifest, 0) == set()


def test_check_rejects_invalid_arguments():
    Path("other.ini").write_text("[index]\nmetric = l2\n")
    assert_command_fails("plugin check other.ini", 2, "not a manifest")
    assert_command_fails("plugin check absent.ini", 1, "absent.ini")
    assert_command_fails(
        f"plugin check {BUILD_DIRECTORY}/plugins/flat-1.ini -s flat.rows=1", 2, "block_rows"
    )


def test_the_hnsw_example(install_prefix):
    if not Path("/usr/include/hnswlib").exists():
        pytest.skip("hnswlib is not installed")
    shutil.copytree(SOURCE_DIRECTORY / "examples/hnsw", "hnsw")
    run_shell_script("meson setup out hnsw -Dwerror=true && meson compile -C out", install_prefix)
    assert get_failed_rules("out/hnsw.ini -s hnsw.ef_construction=16 -s hnsw.m=6", 0) == set()
    np.save("x.npy", np.random.default_rng(0).normal(size=(2000, 16)))
    rows = run_and_parse_tsv(
        "compare hnsw --data x.npy --sweep hnsw.ef=10,200 --rounds 2",
        env={"VIDX_PLUGIN_PATH": "out"},
    )
    assert float(rows[0]["recall"]) < 0.99 < float(rows[1]["recall"])
    np.save("late.npy", np.load("x.npy")[:1] + 0.001)
    run_options = {"env": {"VIDX_PLUGIN_PATH": "out"}}
    for file in ("x.npy", "late.npy"):
        run_vidx(f"add v {file} -b buffer-merge -s buffer-merge.main=hnsw", **run_options)
    assert [row["id"] for row in run_and_parse_tsv("query v late.npy -k 2", **run_options)] == [
        "2000",
        "0",
    ]


@pytest.mark.parametrize(
    "library",
    [
        library
        for library in sorted(BUILD_DIRECTORY.glob("plugins/*.so"))
        if not library.name.startswith(("hdf5-", "http-"))
    ],
    ids=lambda path: path.stem,
)
def test_a_plugin_exports_one_symbol_and_imports_none_from_the_host(library):
    def list_symbols(nm_option, path):
        listing = subprocess.check_output(["nm", "-D", "-j", nm_option, path], text=True)
        # AddressSanitizer adds a symbol for each exported variable.
        return {symbol for symbol in listing.split() if not symbol.startswith("__odr_asan.")}

    is_reader = library.stem.endswith("-reader")
    expected_symbol = "vidx_" + library.stem.replace("-", "_") if is_reader else "vidx_plugin_entry"
    assert list_symbols("--defined-only", library) == {expected_symbol}
    assert not list_symbols("--undefined-only", library) & list_symbols(
        "--defined-only", BUILD_DIRECTORY / "core/libvidx.so"
    )
    assert "libvidx" not in subprocess.check_output(["ldd", library], text=True)
