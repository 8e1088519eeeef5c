"""orb-lsh/2: results do not depend on the history of an index."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    assert_deterministic,
    draw_scene,
    get_info,
    list_simd_levels,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
    save_feature_sets,
)


def query_all_items(index):
    rows = run_and_parse_tsv(f"query {index} --all")
    return [(row["query"], row["name"], row["score"], row["evidence"]) for row in rows]


@pytest.mark.usefixtures("photos")
def test_same_at_any_thread_count_and_simd_level():
    configurations = product((1, 16), list_simd_levels())
    _, results = assert_deterministic(configurations, ["photos -s extract.max_size=400"], "--all")
    assert len(results) >= 6


def test_same_after_single_adds_and_a_removal():
    save_feature_sets("sets", 31, 300)
    *files, removed_file = sorted(map(str, Path("sets").iterdir()))
    run_vidx(f"add single {' '.join(files)} -b orb-lsh/2")
    run_vidx(f"add split {removed_file} {files[0]} -b orb-lsh/2")
    for file in files[1:]:
        run_vidx(f"add split {file}")
    run_vidx("remove split --name 0030.npy")
    expected = query_all_items("single")
    assert len(expected) == 300
    assert query_all_items("split") == expected
    run_vidx("compact split")
    assert query_all_items("split") == expected


def test_holds_more_than_a_segment():
    save_feature_sets("sets", 4200, 4)
    run_vidx("add v sets -b orb-lsh/2")
    assert int(get_info("v")["segments"]) > 1
    for name in ("0005.npy", "4199.npy"):
        assert run_and_get_column(f"query v sets/{name} -k 1", "name") == [name]


@pytest.mark.usefixtures("photos")
def test_finds_rotated_and_downscaled_photos():
    run_vidx("add p photos")
    draw_scene(1, 30).transpose(Image.Transpose.ROTATE_90).save("rotated.png")
    draw_scene(1, 30).reduce(2).save("downscaled.png")
    for file in ("rotated.png", "downscaled.png"):
        names = run_and_get_column(f"query p {file} --min-evidence 12", "name")
        assert sorted(names) == ["b/1.jpg", "b/2.JPG"]


@pytest.mark.usefixtures("photos")
def test_photos_give_the_same_results_at_any_batch_size():
    for shift in range(0, 100, 12):
        draw_scene(7, shift, f"photos/c/{shift:02}.png")
    run_vidx("add single photos -s extract.max_size=400 -s orb-lsh.shortlist=5")
    expected = query_all_items("single")
    names = list(dict.fromkeys(row[0] for row in expected))
    single_results = [
        row for name in names for row in run_and_parse_tsv(f"query single --name '{name}'")
    ]
    assert [
        (row["query"], row["name"], row["score"], row["evidence"]) for row in single_results
    ] == expected
    for name in names:
        settings = "-s extract.max_size=400 -s orb-lsh.shortlist=5"
        run_vidx(f"add split 'photos/{name}' --root photos {settings}")
    assert query_all_items("split") == expected


def test_a_second_hop_neighbor_ranks_above_an_unrelated_item():
    left, right, other = np.random.default_rng(0).integers(0, 256, (3, 200, 32), dtype=np.uint8)
    sets = {
        "a": left,
        "neighbor": [*left, *right],
        "second-hop": right,
        "unrelated": [*other, left[0]],
    }
    for name, descriptors in sets.items():
        np.save(name, descriptors)
    run_vidx("add v a.npy neighbor.npy second-hop.npy unrelated.npy -b orb-lsh/2")
    assert run_and_get_column("query v --name a.npy", "name") == [
        "neighbor.npy",
        "second-hop.npy",
        "unrelated.npy",
    ]
    assert run_and_get_column("query v --name a.npy -k 2", "name") == [
        "neighbor.npy",
        "second-hop.npy",
    ]
    assert run_and_get_column("query v --name a.npy --min-evidence 12", "name") == ["neighbor.npy"]
    run_vidx("remove v --name neighbor.npy")
    assert run_and_get_column("query v --name a.npy", "name") == ["unrelated.npy"]
