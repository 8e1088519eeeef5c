"""Options that are given more than once."""

import pytest
from support import assert_command_fails, run_and_get_column

pytestmark = pytest.mark.usefixtures("indexed_vectors")


@pytest.mark.parametrize(
    ("command", "option", "values"),
    [
        ("add v q.npy", "--group", ["a", "b"]),
        ("add new q.npy", "-b", ["flat", "ivfpq"]),
        ("query v q.npy", "--group", ["a", "b", "a"]),
        ("query v q.npy", "-k", ["1", "2"]),
        ("get v 0", "-o", ["a.npy", "b.npy"]),
        ("info v", "--format", ["tsv", "table"]),
    ],
)
def test_conflicting_values_are_rejected(command, option, values):
    options = " ".join(f"{option} {value}" for value in values)
    assert_command_fails(f"{command} {options}", 2, f"{option} takes one value", *values)


def test_equal_values_and_lists_are_accepted():
    settings = "-s index.threads=1 -s index.threads=2"
    assert run_and_get_column(f"query v --id 1 --id 2 -k 1 -k 1 {settings}", "query") == ["1", "2"]
