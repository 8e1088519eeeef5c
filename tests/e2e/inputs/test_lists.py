"""Id lists, name lists and manifests as NumPy, Windows and spreadsheets save them."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_command_fails, run_and_get_column, run_vidx

pytestmark = pytest.mark.usefixtures("base_vectors")


def read_list(option, path):
    run_vidx(f"add v q.npy --{option} {path}")
    return run_and_get_column("query v q.npy -k 1", option[:-1])


@pytest.mark.parametrize(
    "options", [{}, {"header": "document ids", "newline": "\r\n"}, {"fmt": "%f"}, {"fmt": "%.1f"}]
)
def test_ids_from_savetxt(options):
    ids = [0, 1_234_567, 2**53 - 1]
    np.savetxt("ids.txt", ids, **options)
    assert read_list("ids", "ids.txt") == list(map(str, ids))


@pytest.mark.parametrize(
    "text", ["id\r\n5\r\n60\r\n7\r\n", '\ufeff"5"\r"60"\r"7"', "5;;\n;;\n6.0E+01;;\n\ufeff7;;\n"]
)
def test_ids_from_a_spreadsheet(text):
    Path("ids.csv").write_bytes(text.encode())
    assert read_list("ids", "ids.csv") == ["5", "60", "7"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("1.23457E+15", "lost digits"),
        ("1e+06", "lost digits"),
        (f"{2**53 + 1:.18e}", "lost digits"),
        ("1.500000000000000000e+00", "not an integer"),
        ("1.000", "thousands separator"),
        ('"1,234"', "thousands separator"),
        ("1\u00a0234", "thousands separator"),
        ("0,17", "second column"),
        ("doc-a", "as names"),
    ],
)
def test_inexact_id_is_rejected(entry, cause):
    Path("ids.txt").write_text(f"{entry}\n8\n9\n")
    assert_command_fails("add v q.npy --ids ids.txt", 1, "ids.txt:1", cause)


@pytest.mark.parametrize("dtype", ["<U9", ">U3", "S"])
@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_names_from_npy(dtype, shape):
    names = ["é 😀", "b", "c,d"]
    values = [name.encode() for name in names] if dtype == "S" else names
    np.save("names.npy", np.array(values, dtype).reshape(shape))
    assert read_list("names", "names.npy") == names


def test_unsuitable_arrays_are_rejected():
    for option, array, cause in [
        ("names", np.array(["a", "b", "c"], object), "astype(str)"),
        ("names", np.array(["a", "b\0c", "d"]), "null character"),
        ("names", np.array(["a", "\ud800", "d"]), "row 1"),
        ("names", np.array([b"a", b"\xe9", b"d"]), "not UTF-8"),
        ("names", np.arange(3), "expected strings"),
        ("ids", np.array(["a", "b", "c"]), "as names"),
        ("ids", np.arange(4), "4 ids for 3"),
    ]:
        np.save("list.npy", array)
        assert_command_fails(f"add v q.npy --{option} list.npy", 1, "list.npy", cause)


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("n.txt", 'a\r\n"b, c"\r\n"d ""e"""\r\n', ["a", "b, c", 'd "e"']),
        ("n.txt", '"a"\n"b"\n""\n"c"\n', ["a", "b", "c"]),
        ("n.txt", 'a\n"Heroes"\nb, c\n', ["a", '\\"Heroes"', "b, c"]),
        ("n.csv", '\ufeffa;;\n;;\n"b;";;\nc, d;;\n', ["a", "b;", "c, d"]),
    ],
)
def test_names_from_a_spreadsheet(path, text, expected):
    Path(path).write_bytes(text.encode())
    assert read_list("names", path) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a\né\nc\n".encode("cp1252"), "n.csv:2: the text is not UTF-8"),
        ("a\nb\nc\n".encode("utf-16"), "UTF-16"),
        (b"name\na\nb\nc\n", "'name', is a header"),
        (b"0,a\n1,b\n2,c\n", "several columns"),
    ],
)
def test_ambiguous_name_files_are_rejected(data, cause):
    Path("n.csv").write_bytes(data)
    assert_command_fails("add v q.npy --names n.csv", 1, cause)


def test_utf16_manifest_is_named():
    Path("plugins").mkdir()
    Path("plugins/other.ini").write_text("[plugin]\nkind = other\n", "utf-16")
    assert_command_fails(
        "add v q.npy -b other", 2, "other.ini", "UTF-16", env={"VIDX_PLUGIN_PATH": "plugins"}
    )


@pytest.mark.usefixtures("photos")
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a/1.jpg,a/2.JPG,50\nb/1.jpg,é.jpg,50\n".encode("cp1252"), "not UTF-8"),
        (b"a/1.jpg,a/2.JPG,3E+01\n", "lost digits"),
    ],
)
def test_ambiguous_overlap_table_is_rejected(data, cause):
    Path("truth.csv").write_bytes(data)
    assert cause in run_vidx("compare orb-lsh --data photos --truth truth.csv", 1).stderr
