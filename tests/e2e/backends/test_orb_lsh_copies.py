"""orb-lsh/2 with many copies of an item, and with more results than its shortlist."""

from pathlib import Path

import numpy as np
import pytest
from support import run_and_get_column, run_and_parse_tsv, run_vidx

FEATURE_COUNT = 200


def make_descriptors(rng, count=FEATURE_COUNT):
    return rng.integers(0, 256, (count, 32), dtype=np.uint8)


def flip_bits(rng, descriptors, probability):
    return descriptors ^ np.packbits(rng.random((len(descriptors), 256)) < probability, axis=1)


def save_sets_by_name(sets):
    Path("sets").mkdir(exist_ok=True)
    for name, descriptors in sets.items():
        np.save(f"sets/{name}.npy", descriptors)


def query_evidence(arguments):
    return {row["name"]: int(row["evidence"]) for row in run_and_parse_tsv(f"query {arguments}")}


@pytest.mark.parametrize(("copy_count", "noise"), [(33, 0), (150, 0.001), (1000, 0)])
def test_all_copies_are_found(copy_count, noise):
    rng = np.random.default_rng(0)
    original = make_descriptors(rng)
    copies = {f"copy{i}": flip_bits(rng, original, noise) for i in range(copy_count)}
    neighbor = np.vstack([flip_bits(rng, original[:50], 0.05), make_descriptors(rng, 150)])
    unrelated = {f"unrelated{i}": make_descriptors(rng) for i in range(20)}
    save_sets_by_name({**copies, **unrelated, "neighbor": neighbor})
    run_vidx("add v sets -b orb-lsh/2")
    expected = {f"{name}.npy" for name in copies}
    options = f"-k {copy_count + 5} --min-evidence 12"
    assert set(query_evidence(f"v sets/copy7.npy {options}")) == expected | {"neighbor.npy"}
    assert set(query_evidence(f"v --name neighbor.npy {options}")) == expected
    assert query_evidence(f"v --name unrelated0.npy {options}") == {}


def test_copies_do_not_displace_other_items_from_the_shortlist():
    rng = np.random.default_rng(1)
    query = make_descriptors(rng)
    # Only the query's first 50 features vote, so the copies get more votes but fewer matches.
    sets = {f"copy{i}": query[:40] for i in range(80)}
    save_sets_by_name({**sets, "neighbor": query[40:]})
    np.save("query.npy", query)
    run_vidx("add v sets -b orb-lsh/2 -s orb-lsh.max_features_per_set=100")
    assert query_evidence("v query.npy -k 2") == {"neighbor.npy": 160, "copy0.npy": 40}


def test_results_with_copies_do_not_depend_on_segments_or_removed_items():
    rng = np.random.default_rng(2)
    originals = [make_descriptors(rng) for _ in range(2)]
    save_sets_by_name({f"{i:03}": flip_bits(rng, originals[i % 2], 0.002) for i in range(130)})
    files = sorted(map(str, Path("sets").iterdir()))
    run_vidx(f"add single {' '.join(files[:120])} -b orb-lsh/2")
    for batch in (files[:100], files[100:115], files[115:]):
        run_vidx(f"add split {' '.join(batch)} -b orb-lsh/2")
    run_vidx(f"remove split {' '.join(map(str, range(120, 130)))}")
    expected = run_and_parse_tsv("query single --all -k 3")
    assert len(expected) == 360
    assert run_and_parse_tsv("query split --all -k 3") == expected


def test_results_past_the_shortlist_have_their_evidence():
    rng = np.random.default_rng(3)
    query = make_descriptors(rng)
    shared_counts = {f"{count}": count for count in range(20, 80)}
    save_sets_by_name(
        {
            name: np.vstack([rng.permutation(query)[:count], make_descriptors(rng, 100)])
            for name, count in shared_counts.items()
        }
    )
    np.save("query.npy", query)
    run_vidx("add v sets -b orb-lsh/2")
    expected = {f"{name}.npy": count for name, count in shared_counts.items()}
    assert query_evidence("v query.npy -k 60") == expected
    assert query_evidence("v query.npy -k 60 --min-evidence 12 -s orb-lsh.shortlist=2") == expected


def test_a_result_from_query_expansion_has_its_evidence():
    rng = np.random.default_rng(4)
    voting, nonvoting, other = (make_descriptors(rng, 50) for _ in range(3))
    save_sets_by_name(
        {"neighbor": np.vstack([other, voting]), "second-hop": np.vstack([other, nonvoting])}
    )
    np.save("query.npy", np.vstack([voting, nonvoting]))
    run_vidx("add v sets -b orb-lsh/2 -s orb-lsh.max_features_per_set=100")
    assert query_evidence("v query.npy --min-evidence 12") == {
        "neighbor.npy": 50,
        "second-hop.npy": 50,
    }
    assert run_and_get_column("query v query.npy -k 1", "name") == ["neighbor.npy"]
