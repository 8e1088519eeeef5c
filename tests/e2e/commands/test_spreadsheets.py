"""Text in TSV that a spreadsheet would evaluate as a formula."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import run_and_get_column, run_and_parse_tsv, run_vidx

FORMULAS = ["=1+1", "+A1", "-5", "@SUM(A1)", "\uff1d1+1"]
NAMES = [*FORMULAS, "\\=1+1", "a=b"]
ESCAPED_NAMES = ["\\" + name for name in FORMULAS] + ["\\\\=1+1", "a=b"]


@pytest.fixture(autouse=True)
def create_index(use_temporary_directory):
    np.save("rows.npy", [[-1.5], *[[i] for i in range(1, len(NAMES))]])
    Path("names.txt").write_text("\n".join(NAMES), encoding="utf-8")
    run_vidx("add v rows.npy --names names.txt -b flat -s index.metric=ip")


def test_names_are_escaped_and_recoverable():
    names = run_and_get_column(f"get v {' '.join(map(str, range(len(NAMES))))}", "name")
    assert names == ESCAPED_NAMES
    assert [re.sub(r"\\(.)", r"\1", name) for name in names] == NAMES
    assert run_and_get_column("query v --all -k 1", "query") == ESCAPED_NAMES
    assert {row[key] for row in run_and_parse_tsv("pairs v") for key in "ab"} == set(ESCAPED_NAMES)


def test_query_text_is_escaped():
    Path("a.txt").write_text("a")
    run_vidx("add texts a.txt -b flat -s extract.kind=letters")
    assert run_and_get_column("query texts --text =a --text ' @a'", "query") == ["\\=a", "\\ @a"]


def test_numbers_are_not_escaped():
    assert run_and_get_column("query v --id 0 -k 1", "score") == ["-1.5"]
    assert run_and_get_column("get v 0", "values") == ["-1.5"]
    run_vidx("add signed rows.npy -b ivfpq -s ivfpq.nprobe=+2")
    assert {"name": "ivfpq.nprobe", "value": "+2"} in run_and_parse_tsv("info signed")
