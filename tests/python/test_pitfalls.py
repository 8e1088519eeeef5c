"""Defects that users have reported in other retrieval tools, tested on every vector backend."""

import multiprocessing
from pathlib import Path

import numpy as np
import pytest
import vidx
from support import assert_raises_error

# Enough rows to train on, with some of them in buffer-merge's buffer.
ROW_COUNT, BUFFERED_ROW_COUNT = 2300, 40
EXACT_BACKENDS = ["flat", "hn-exact"]
BACKENDS = [*EXACT_BACKENDS, "ivfpq/1", "ivfpq/2", "buffer-merge"]

RNG = np.random.default_rng(0)
VECTORS = (RNG.integers(0, 200, (30, 12))[RNG.integers(0, 30, ROW_COUNT)]).astype(np.float32)
VECTORS += RNG.integers(0, 50, VECTORS.shape)

exact_only = pytest.mark.parametrize("backend", EXACT_BACKENDS)


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def create_index(create_index, backend):
    return lambda vectors, metric="l2": create_index(
        backend,
        vectors[:-BUFFERED_ROW_COUNT],
        vectors[-BUFFERED_ROW_COUNT:],
        metric=metric,
        threads=2,
    )


def compute_distances(queries, vectors):
    return ((queries[:, None].astype(np.float64) - vectors) ** 2).sum(2)


def find_nearest(queries, vectors, k=10):
    return np.argsort(compute_distances(queries, vectors), kind="stable")[:, :k]


def compute_recall(result_ids, ground_truth):
    return np.mean(
        [
            np.isin(row, expected_row).mean()
            for row, expected_row in zip(result_ids, ground_truth, strict=True)
        ]
    )


@exact_only
def test_a_large_common_offset(create_index):
    vectors = (np.random.default_rng(1).normal(size=(5000, 40)) + 10_000).astype(np.float32)
    assert (
        create_index(vectors[20:]).search(vectors[:20])[1]
        == find_nearest(vectors[:20], vectors[20:])
    ).all()


def test_single_and_batch_queries_agree(create_index):
    index, queries = create_index(VECTORS), VECTORS[:1000] + 0.3
    scores, ids = index.search(queries)
    for row in (0, 499, 999):
        np.testing.assert_array_equal(index.search(queries[row]), (scores[row], ids[row]))


@exact_only
def test_ties_keep_their_order_at_any_k(create_index):
    vectors = VECTORS // 128
    index = create_index(vectors)
    top_1000 = index.search(vectors[:9], 1000)[1]
    assert (top_1000 == find_nearest(vectors[:9], vectors, 1000)).all()
    assert (index.search(vectors[:9], 10)[1] == top_1000[:, :10]).all()


def test_a_query_by_id_finds_its_duplicates_and_not_itself(create_index):
    vectors = VECTORS.copy()
    vectors[[3, 900, ROW_COUNT - 1]] = vectors[7]
    ids = create_index(vectors).search(ids=[7])[1][0]
    assert sorted(ids[:3]) == [3, 900, ROW_COUNT - 1]
    assert 7 not in ids


def test_hits_are_within_the_radius_by_their_final_score(create_index, backend):
    scores, ids = create_index(VECTORS).search(VECTORS[:20] + 0.3, radius=4000)
    true_distances = compute_distances(VECTORS[:20] + 0.3, VECTORS)
    assert sum(map(len, ids)) > 0.8 * (true_distances <= 4000).sum() > 100
    for row in range(20):
        assert (scores[row] <= 4000).all()
        if backend != "ivfpq/1":  # whose scores are estimates
            np.testing.assert_allclose(scores[row], true_distances[row, ids[row]], rtol=1e-12)


def test_short_and_empty_results_have_no_padding(create_index):
    assert create_index(VECTORS[:0]).search(VECTORS[:2])[1].shape == (2, 0)
    assert sorted(create_index(VECTORS).search(VECTORS[0], 10 * ROW_COUNT)[1]) == list(
        range(ROW_COUNT)
    )


@pytest.mark.parametrize("row_count", [1, 5, 100])
def test_too_few_rows_to_train_on(create_index, row_count):
    result_ids = create_index(VECTORS[:row_count]).search(VECTORS[-9:])[1]
    assert (result_ids == find_nearest(VECTORS[-9:], VECTORS[:row_count])).all()


@pytest.mark.parametrize("dimension", [1, 3, 100, 785])
def test_unaligned_dimensions(create_index, dimension):
    vectors = np.random.default_rng(1).normal(size=(ROW_COUNT, dimension)).astype(np.float32)
    result_ids = create_index(vectors).search(vectors[:30], 50)[1]
    assert all(row in result_ids[row] for row in range(30))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 0])
def test_invalid_row_is_reported_and_nothing_is_added(create_index, value):
    index, invalid_vectors = create_index(VECTORS[:60], "cosine"), VECTORS[:50].copy()
    invalid_vectors[37] = value
    with assert_raises_error("bad_input", "row 37"):
        index.add(invalid_vectors)
    with assert_raises_error("bad_input", "row 37"):
        index.search(invalid_vectors)
    assert len(index) == 60


def test_nearly_all_rows_identical(create_index, backend):
    vectors = VECTORS.copy()
    vectors[20:] = vectors[0]
    settings = None if backend in EXACT_BACKENDS else {"ivfpq.nprobe": 1}
    result_ids = create_index(vectors).search(vectors[:20], settings=settings)[1]
    assert result_ids.shape == (20, 10)
    assert sum(row in result_ids[row] for row in range(20)) >= (16 if backend == "ivfpq/1" else 20)


def test_recall_with_one_percent_of_items_allowed_or_live(create_index):
    index, queries = create_index(VECTORS), VECTORS[:100] + 0.3
    baseline_recall = compute_recall(index.search(queries)[1], find_nearest(queries, VECTORS))
    live_ids = np.arange(99, ROW_COUNT, 100)  # the last is in the buffer
    ground_truth = live_ids[find_nearest(queries, VECTORS[live_ids])]
    filtered = index.search(queries, allow=live_ids)[1]
    index.remove(np.setdiff1d(np.arange(ROW_COUNT), live_ids))
    for result_ids in (filtered, index.search(queries)[1]):
        assert np.isin(result_ids, live_ids).all()
        assert result_ids.shape == ground_truth.shape
        assert compute_recall(result_ids, ground_truth) >= baseline_recall


def test_ids_are_stable_across_removal_and_compaction(create_index):
    index = create_index(VECTORS)
    index.remove(range(0, ROW_COUNT, 3))
    index.compact()
    index = vidx.open(index.info()["path"])
    live_ids = np.flatnonzero(np.arange(ROW_COUNT) % 3)
    assert (index.get(live_ids) == VECTORS[live_ids]).all()
    assert compute_recall(index.search(VECTORS[live_ids], 1)[1], live_ids[:, None]) > 0.99
    assert index.add(VECTORS[0]).tolist() == [ROW_COUNT]


def test_existing_id_or_name_requires_replace(create_index):
    index = create_index(VECTORS[:60])
    index.add(VECTORS[60], names=["a"])
    with assert_raises_error("exists"):
        index.add(VECTORS[61:63], ids=[99, 5])
    with assert_raises_error("exists"):
        index.add(VECTORS[61:63], names=["b", "a"])
    index.add(VECTORS[61], ids=[5], replace=True)
    index.add(VECTORS[62], names=["a"], replace=True)
    assert (len(index), index.search(VECTORS[61:63], 1)[1].tolist()) == (61, [[5], [60]])


def test_masks_empty_filters_and_ids_out_of_range(create_index):
    index = create_index(VECTORS[:60])
    with assert_raises_error("bad_input", "mask"):
        index.search(VECTORS, allow=np.ones(60, bool))
    assert index.search(VECTORS[:2], allow=[])[1].shape == (2, 0)
    for ids in ([-1], [2**63], np.array([2**63], np.uint64), [2**70]):
        with assert_raises_error("bad_input"):
            index.add(VECTORS[0], ids)
        with assert_raises_error("bad_input"):
            index.remove(ids)


inherited_indexes = []


def search_in_child(_):
    return inherited_indexes[0].search(VECTORS[:200])[1]


def test_fork_after_a_threaded_search(create_index):
    inherited_indexes[:] = [create_index(VECTORS)]
    expected = search_in_child(None)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(search_in_child, [None]).get(60) == expected).all()


def test_corrupt_items_can_be_listed_and_removed(create_index):
    index = create_index(VECTORS)
    index.compact()
    path = index.info()["path"]
    index.close()
    data_file = next(
        asset for asset in Path(path).rglob("assets/*/*") if asset.read_bytes()[:8] == b"VIDXFEAT"
    )
    data_file.write_bytes(data_file.read_bytes().replace(VECTORS[0].tobytes(), bytes(48)))
    index = vidx.open(path)
    with assert_raises_error("corrupt", data_file.name):
        index.verify()
    assert index.damaged().tolist() == list(range(86))  # those in the first 4,096 bytes
    assert (index.remove_damaged(), index.damaged().tolist()) == (86, [])
    assert index.search(VECTORS[86], 1)[1] == [86]
