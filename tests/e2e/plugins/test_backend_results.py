"""The host's validation of the results of a backend's query callback."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_command_fails, run_and_parse_tsv, run_vidx

pytestmark = pytest.mark.usefixtures("base_vectors")

BACKENDS = ["test-variant", "buffer-merge -s buffer-merge.main=test-variant"]


def create_index(backend):
    """Creates v with the base vectors in a segment, and q.npy in the group `late`."""
    run_vidx(f"add v base.npy -b {backend}")
    run_vidx("compact v")
    run_vidx("add v q.npy --group late")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_deleted_row_is_rejected(backend):
    create_index(backend)
    run_vidx("remove v 1")
    assert_command_fails(
        "query v q.npy -s test-variant.behavior=ignore-allow", 1, "id 1,", "deleted"
    )


def test_a_filtered_row_is_rejected():
    create_index("test-variant")
    options = "--group late -s test-variant.behavior=ignore-allow"
    assert_command_fails(f"query v q.npy {options}", 1, "test-variant/1", "filtered")


@pytest.mark.parametrize("k", [3, 2000])
@pytest.mark.parametrize(("behavior", "cause"), [("repeat-id", "both"), ("unknown-id", "not in")])
def test_an_invalid_id_is_rejected(behavior, cause, k):
    np.save("large.npy", np.random.default_rng(0).normal(size=(2000, 5)))
    run_vidx("add v large.npy -b test-variant")
    assert_command_fails(f"query v q.npy -k {k} -s test-variant.behavior={behavior}", 1, cause)


@pytest.mark.parametrize(
    ("backend", "behavior"),
    [(BACKENDS[0], "omit-location"), *[(backend, "copy-context") for backend in BACKENDS]],
)
def test_valid_uses_of_the_abi_give_exact_results(backend, behavior):
    create_index(backend)
    Path("ids.txt").write_text("0\n20\n21\n")
    run_vidx("add v q.npy --ids ids.txt --replace")
    results = run_and_parse_tsv(f"query v q.npy -k 60 -s test-variant.behavior={behavior}")
    run_vidx("rebuild v -b flat")
    assert results == run_and_parse_tsv("query v q.npy -k 60")
