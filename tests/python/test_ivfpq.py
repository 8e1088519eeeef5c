"""ivfpq: recall on unseen queries, exact scores, and retraining."""

import struct

import numpy as np
import pytest
import vidx

METRICS = ["l2", "ip", "cosine"]
BACKENDS = ["ivfpq/1", "ivfpq/2"]


def generate_mixture(count, seed, dimension=64, distribution_seed=0):
    """Returns rows from overlapping clusters with a decaying spectrum and a nonzero mean."""
    distribution_rng, rng = (
        np.random.default_rng(distribution_seed),
        np.random.default_rng([seed, distribution_seed, 1]),
    )
    centers = distribution_rng.standard_normal((60, dimension))
    mixing = (
        distribution_rng.standard_normal((dimension, dimension))
        / np.arange(4, dimension + 4)[:, None]
    )
    points = rng.standard_normal((count, dimension)) + centers[rng.integers(60, size=count)]
    return (points @ mixing + 0.2).astype(np.float32)


def measure_recall(index, exact, queries, k=10, allow=None, **settings):
    ivfpq_settings = {f"ivfpq.{key}": value for key, value in settings.items()}
    actual = index.search(queries, k, allow=allow, settings=ivfpq_settings)[1]
    expected = exact.search(queries, k, allow=allow)[1]
    assert actual.shape == expected.shape
    return (expected[:, :, None] == actual[:, None]).any(2).mean()


@pytest.mark.parametrize("metric", METRICS)
def test_meets_its_target_on_unseen_queries(create_index, metric):
    base, queries = generate_mixture(20_000, 0), generate_mixture(600, 1)
    index, exact = (
        create_index("ivfpq", base, metric=metric),
        create_index("hn-exact", base, metric=metric),
    )
    for k in (1, 10, 40, 300):
        for target in (0.8, 0.95, 0.99):
            assert measure_recall(index, exact, queries, k, target_recall=target) >= target - 0.02
    assert measure_recall(index, exact, queries, target_recall=0.5) < 0.9
    assert measure_recall(index, exact, queries, target_recall=1) == 1
    scattered_ids = np.arange(0, len(base), 100)
    clustered_ids = np.argsort(base[:, 0])[:1000]
    for allow in (scattered_ids, clustered_ids):
        assert measure_recall(index, exact, queries, allow=allow) >= 0.93


@pytest.mark.parametrize("metric", METRICS)
def test_scores_and_radius_are_exact(create_index, metric):
    base, queries = generate_mixture(5000, 0, 37), generate_mixture(40, 1, 37)
    index, exact = (
        create_index("ivfpq", base, metric=metric),
        create_index("flat", base, metric=metric),
    )
    expected_count = actual_count = 0
    for query in queries:
        all_scores, all_ids = exact.search(query, len(base))
        score_by_id = dict(zip(all_ids, all_scores, strict=True))
        for scores, ids in (index.search(query), index.search(query, radius=all_scores[29])):
            assert list(scores) == [score_by_id[item_id] for item_id in ids]
        assert set(ids) <= set(all_ids[:30])
        expected_count, actual_count = expected_count + 30, actual_count + len(ids)
    assert actual_count >= 0.93 * expected_count


@pytest.mark.parametrize("lowest", [0, -128])
def test_byte_valued_vectors_have_exact_scores(create_index, lowest):
    def quantize_to_bytes(rows):
        return np.clip(np.round(rows * 120 + 100), 0, 255) + lowest

    batches = (
        quantize_to_bytes(generate_mixture(6000, 0, 30)),
        quantize_to_bytes(generate_mixture(600, 1, 30)) * 1.01,
    )
    queries = quantize_to_bytes(generate_mixture(200, 2, 30))
    queries[::2] += 0.3
    index, exact = create_index("ivfpq", *batches), create_index("flat", *batches)
    assert measure_recall(index, exact, queries, target_recall=0.99) >= 0.97
    for query, scores, ids in zip(queries, *index.search(queries), strict=True):
        assert np.array_equal(exact.search(query, allow=ids), (scores, ids))


@pytest.mark.parametrize("jitter", [0, 0.002])
def test_duplicate_rows_do_not_bias_the_calibration(create_index, jitter):
    base, queries = generate_mixture(4000, 0).repeat(5, 0), generate_mixture(600, 1)
    base += jitter * np.random.default_rng(0).standard_normal(base.shape, np.float32)
    index, exact = create_index("ivfpq", base), create_index("hn-exact", base)
    assert min(measure_recall(index, exact, queries, k) for k in (1, 10)) >= 0.93


def assert_meets_targets(index, exact, queries, ks=(1, 10, 100), targets=(0.9, 0.95, 0.99)):
    """Compares scores, because equal rows may be returned under any of their ids."""
    expected = exact.search(queries, max(ks))[0]
    for k in ks:
        for target in targets:
            scores = index.search(queries, k, settings={"ivfpq.target_recall": target})[0]
            recall = (scores[:, :, None] == expected[:, None, :k]).any(2).mean()
            assert recall >= target - 0.01, (k, target, recall)


def generate_other_modality(count):
    """Returns rows that vary equally in all directions, including those the codes omit."""
    rng = np.random.default_rng(2)
    return (rng.standard_normal((count, 64)) + rng.standard_normal(64)).astype(np.float32)


@pytest.mark.parametrize("metric", METRICS)
def test_meets_its_target_on_queries_unlike_the_items(create_index, metric):
    base = generate_mixture(20_000, 0)
    index, exact = (create_index(name, base, metric=metric) for name in ("ivfpq", "hn-exact"))
    assert_meets_targets(index, exact, generate_other_modality(400))


def test_an_outlier_query_does_not_affect_its_batch(create_index):
    index = create_index("ivfpq", generate_mixture(20_000, 0), metric="cosine")
    queries = generate_mixture(40, 1)
    queries[::2] = generate_other_modality(20)
    for k in (1, 10):
        for query, ids in zip(queries, index.search(queries, k)[1], strict=True):
            assert np.array_equal(index.search(query, k)[1], ids)


def test_inner_product_ranks_items_with_extreme_norms(create_index):
    norms = 10 ** np.random.default_rng(0).uniform(-10, 10, (8000, 1))
    base = (generate_mixture(8000, 0) * norms).astype(np.float32)
    index, exact = (create_index(name, base, metric="ip") for name in ("ivfpq", "flat"))
    assert_meets_targets(index, exact, generate_mixture(50, 1), targets=[0.95])


def test_meets_its_target_when_results_end_in_copies(create_index):
    base = np.random.default_rng(0).permutation(generate_mixture(2000, 0).repeat(20, 0))
    index, exact = (create_index(name, base) for name in ("ivfpq", "hn-exact"))
    assert_meets_targets(index, exact, generate_mixture(600, 1), ks=[100])


def generate_blobs(cluster_count, count, stddev, dimension):
    rng = np.random.default_rng(0)
    labels = rng.integers(cluster_count, size=count)
    centers = rng.standard_normal((cluster_count, dimension))
    return labels, centers[labels] + stddev * rng.standard_normal((count, dimension))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("cluster_count", [20, 500])
def test_results_outside_the_querys_own_cluster(create_index, metric, cluster_count):
    labels, rows = generate_blobs(cluster_count, 25_300, 0.5, 96)
    base, queries = rows[:25_000], rows[25_000:]
    index, exact = (
        create_index("ivfpq", base, metric=metric),
        create_index("hn-exact", base, metric=metric),
    )
    for allow in (
        range(0, 25_000, 100),
        range(0, 25_000, 30),
        range(0, 25_000, 10),
        np.flatnonzero(labels[:25_000] % 2),
    ):
        assert measure_recall(index, exact, queries, allow=allow) >= 0.93
    assert measure_recall(index, exact, queries[:40], 1500) >= 0.93


def test_finds_the_nearest_of_many_near_duplicates(create_index):
    rows = generate_blobs(2000, 21_000, 0.02, 32)[1]
    index, exact = create_index("ivfpq", rows[1000:]), create_index("hn-exact", rows[1000:])
    assert measure_recall(index, exact, rows[:1000], 1) >= 0.93


def test_a_later_add_of_huge_values(create_index):
    outliers = generate_mixture(260, 1, 16)
    outliers[4:40, 0] = 1e8
    index = create_index(
        "ivfpq", generate_mixture(5000, 0, 16), outliers, index_maintenance="manual"
    )
    assert index.search(outliers, 1)[1].ravel().tolist() == list(range(5000, 5260))


@pytest.mark.parametrize("kind", ["zeros", "copies", "uneven"])
def test_stationary_data_is_retrained_only_on_growth(create_index, kind):
    rng, rows = np.random.default_rng(0), generate_mixture(15_000, 0, 32)
    if kind == "copies":
        rows = rows[rng.integers(300, size=len(rows))]
    else:
        scales = (
            rng.integers(2, size=len(rows)) if kind == "zeros" else rng.lognormal(0, 2, len(rows))
        )
        rows *= scales[:, None]
    index, trained_counts = create_index("ivfpq"), set()
    for batch in np.split(rows, 30):
        index.add(batch)
        trained_counts.add(index.info().get("trained_items", 0))
    assert sum(trained_counts) <= 2 * len(rows)


def test_expert_settings_override_the_target(create_index):
    base, queries = generate_mixture(20_000, 0), generate_mixture(200, 1)
    index, exact = create_index("ivfpq", base), create_index("hn-exact", base)
    assert measure_recall(index, exact, queries, nprobe=1) < 0.8
    assert measure_recall(index, exact, queries, nprobe=10_000, rerank=10) < 0.95
    assert (
        measure_recall(index, exact, queries, nprobe=10_000, rerank=1000, target_recall=0.1) > 0.995
    )


def read_sections(path):
    data = path.read_bytes()
    count = struct.unpack_from("<I", data, 12)[0]
    offset = -(-(16 + 8 * count) // 64) * 64
    for length in struct.unpack_from(f"<{count}Q", data, 16):
        yield data[offset : offset + length]
        offset += -(-length // 64) * 64


def decode_version_1(directory):
    """Returns each row's list and reconstruction, and the centroids, per docs/formats.md."""
    files = {path.read_bytes()[:8]: path for path in directory.glob("assets/*/*")}
    header, center, *_, codes, steps, _, widths, codebooks = read_sections(files[b"VIDXIVFM"])
    projected_dimension, _, list_count, subvector_count, scale = struct.unpack_from("<4Id", header)
    columns = (
        np.frombuffer(codes, np.uint8)
        .reshape(-1, projected_dimension // 4, 64, 4)
        .transpose(0, 2, 1, 3)
    )
    centroids = (
        (columns.reshape(-1, projected_dimension) - 128.0)
        * np.frombuffer(steps, "f4")[:, None]
        / -2
    )
    counts, ranges, rows, tiles, *_ = read_sections(files[b"VIDXIVFS"])
    tiled = np.frombuffer(tiles, np.uint8).reshape(-1, subvector_count + 4, 32, 2)[
        :, :subvector_count
    ]
    entries = (
        tiled.transpose(0, 3, 2, 1)
        .reshape(-1, subvector_count)
        .repeat(np.frombuffer(widths, "u4"), 1)
    )
    residuals = np.frombuffer(codebooks, "f4").reshape(projected_dimension, 256)[
        np.arange(projected_dimension), entries
    ]
    count = struct.unpack_from("<I", counts)[0]
    points, list_by_row = np.empty((count, projected_dimension)), np.empty(count, int)
    for list_index, (first, end) in enumerate(np.frombuffer(ranges, "u4").reshape(-1, 2)):
        list_rows = np.frombuffer(rows, "u4")[first:end]
        points[list_rows], list_by_row[list_rows] = (
            centroids[list_index] + residuals[first:end],
            list_index,
        )
    origin = np.frombuffer(center, "f4")
    return list_by_row, points / scale + origin, centroids[:list_count] / scale + origin


@pytest.mark.parametrize(
    ("metric", "list_count", "nprobe"),
    [("l2", 1, 1), ("l2", 40, 3), ("ip", 40, 3), ("cosine", 9, 2)],
)
def test_version_1_matches_a_reference_implementation(
    create_index, tmp_path, metric, list_count, nprobe
):
    base, queries = generate_mixture(4000, 0, 24), generate_mixture(50, 1, 24)
    index = create_index(
        "ivfpq/1", base, metric=metric, ivfpq_nlist=list_count, ivfpq_m=7, ivfpq_nprobe=nprobe
    )
    list_by_row, decoded, centroids = decode_version_1(tmp_path / "0")
    if metric == "cosine":
        base, queries = (
            rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (base, queries)
        )
    assert np.square(decoded - base).sum() < 0.1 * np.square(base - base.mean(0)).sum()

    def compute_costs(rows, query):
        return -rows @ query if metric == "ip" else np.square(rows - query).sum(1)

    for query, scores, ids in zip(queries, *index.search(queries, 20), strict=True):
        probed = np.isin(list_by_row, np.argsort(compute_costs(centroids, query))[:nprobe])
        actual_costs = {"l2": scores, "ip": -scores, "cosine": 2 - 2 * scores}[metric]
        assert actual_costs == pytest.approx(compute_costs(decoded[ids], query), abs=2e-3)
        assert actual_costs == pytest.approx(
            np.sort(compute_costs(decoded[probed], query))[:20], abs=2e-3
        )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("count", [1, 5, 100, 2047])
def test_too_few_rows_to_train_are_searched_exactly(create_index, backend, count):
    base, queries = generate_mixture(count, 0), generate_mixture(5, 1)
    index = create_index(backend, base)
    assert "model" not in index.info()
    assert np.array_equal(index.search(queries), create_index("flat", base).search(queries))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dimension", [1, 3, 40])
def test_duplicates_outliers_and_distant_queries(create_index, backend, metric, dimension):
    base = np.ones((3000, dimension), np.float32)
    base[::100] = generate_mixture(30, 0, dimension)
    base[7], base[8] = 3e38, 1e-40
    index, exact = (
        create_index(backend, base, metric=metric),
        create_index("flat", base, metric=metric),
    )
    queries = np.vstack([base[:9], -base[:9]])
    scores, ids = index.search(queries, 50, settings={"ivfpq.nprobe": 1})
    assert np.isfinite(scores).all()
    assert all(len(set(row)) == 50 for row in ids)
    if backend == "ivfpq/2":
        assert np.isclose(index.search(base[:9])[0], exact.search(base[:9])[0]).mean() >= 0.9
    index.verify()


@pytest.mark.parametrize("backend", BACKENDS)
def test_removing_most_items_costs_no_recall(create_index, backend):
    base, queries = generate_mixture(30_000, 0), generate_mixture(300, 1)
    index, exact = (
        create_index(backend, base, index_maintenance="manual"),
        create_index("hn-exact", base),
    )
    baseline_recall = measure_recall(index, exact, queries)
    for target_index in (index, exact):
        target_index.remove(np.flatnonzero(np.arange(len(base)) % 100))
    assert measure_recall(index, exact, queries) >= min(baseline_recall, 0.95) - 0.02


def test_retrains_as_it_grows_and_shrinks(create_index):
    base, queries = generate_mixture(24_000, 0), generate_mixture(300, 1)
    base = base[np.argsort(base[:, 0])]
    index, exact, trained_counts = create_index("ivfpq"), create_index("hn-exact"), []
    for rows in np.array_split(base, 48):
        index.add(rows)
        exact.add(rows)
        trained_counts.append(index.info().get("trained_items", 0))
        assert measure_recall(index, exact, queries) >= 0.93
    assert trained_counts[-1] >= len(base) / 3
    assert sum(set(trained_counts)) <= 5 * len(base)
    index.remove(range(1000, len(base)))
    assert "model" not in index.info()


@pytest.mark.parametrize("backend", BACKENDS)
def test_drift_is_reported_and_triggers_retraining(create_index, backend):
    old, new = generate_mixture(12_000, 0), generate_mixture(3000, 0, distribution_seed=1) + 1
    queries, exact = (
        generate_mixture(300, 1, distribution_seed=1) + 1,
        create_index("hn-exact", old, new),
    )
    stale, retrained = (
        create_index(backend, old, new, index_maintenance="manual"),
        create_index(backend, old, new),
    )
    assert float(stale.info()["model_misfit"]) > 1.5
    assert 0.8 < float(retrained.info()["model_misfit"]) < 1.1
    assert (stale.info()["trained_items"], retrained.info()["trained_items"]) == (12_000, 15_000)
    if backend == "ivfpq/2":
        assert measure_recall(stale, exact, queries) >= 0.93
    assert create_index(backend, old, generate_mixture(3000, 2)).info()["trained_items"] == 12_000


def test_many_segments_meet_the_target(create_index):
    sizes = [9000, 4000, 4000, 1000, 1000, 300, 300, 100, 1]
    batches = [generate_mixture(size, seed) for seed, size in enumerate(sizes)]
    index, exact = (
        create_index("ivfpq", *batches, index_maintenance="manual"),
        create_index("hn-exact", *batches),
    )
    for k in (1, 10, 100):
        assert measure_recall(index, exact, generate_mixture(600, 99), k) >= 0.93


@pytest.mark.parametrize("backend", BACKENDS)
def test_errors_state_the_limits(create_index, backend):
    with pytest.raises(vidx.Error, match="up to 8192 dimensions"):
        create_index(backend, np.ones((1, 8193)))
    with pytest.raises(vidx.Error, match="more than the 6 dimensions"):
        create_index(backend, np.ones((1, 6)), ivfpq_m=8)


@pytest.mark.parametrize("metric", METRICS)
def test_small_segments_meet_the_target_with_another_segments_calibration(create_index, metric):
    batches = [generate_mixture(count, seed) for seed, count in enumerate([12000, 1400, 1400, 200])]
    exact, index = (
        create_index(backend, *batches, metric=metric, index_maintenance="manual")
        for backend in ("flat", "ivfpq/2")
    )
    queries, late_ids = generate_mixture(500, 9), np.arange(12000, 15000)
    assert measure_recall(index, exact, queries) > 0.94
    assert measure_recall(index, exact, queries, allow=late_ids) > 0.94
    for target_index in (exact, index):
        target_index.remove(np.arange(12000))
    assert measure_recall(index, exact, queries) > 0.94


@pytest.mark.parametrize("main_backend", BACKENDS)
def test_recall_follows_a_drift_through_the_buffer(create_index, main_backend):
    rows = np.vstack(
        [
            generate_mixture(3000, 0, distribution_seed=distribution_seed)
            for distribution_seed in range(3)
        ]
    )
    live, exact = (
        create_index("buffer-merge", **{"buffer-merge_main": main_backend}),
        create_index("flat"),
    )
    for first in range(0, len(rows), 100):
        live.add(rows[first : first + 100])
    exact.add(rows)
    for removed_count in (0, 8100):
        for index in (live, exact):
            index.remove(np.arange(removed_count))
        rebuilt = create_index("buffer-merge", **{"buffer-merge_main": main_backend})
        rebuilt.add(rows[removed_count:], np.arange(removed_count, len(rows)))
        queries = generate_mixture(500, 1, distribution_seed=2)
        assert measure_recall(live, exact, queries) > measure_recall(rebuilt, exact, queries) - 0.02


@pytest.mark.parametrize("metric", METRICS)
def test_later_clusters_of_similar_items_are_found(create_index, metric):
    noise = np.random.default_rng(0).standard_normal
    bursts = 0.95 * (np.tile(noise((10, 48)), (200, 1)) + 0.3 * noise((2000, 48)))
    batches = noise((20000, 48)), bursts
    exact, index = (
        create_index(backend, *batches, metric=metric) for backend in ("flat", "ivfpq/2")
    )
    assert index.info()["segments"] == 2
    queries = bursts[:200] + 0.1 * noise((200, 48))
    assert measure_recall(index, exact, queries) > 0.95
    index.compact()
    assert measure_recall(index, exact, queries) > 0.95


def test_first_add_of_small_files_is_calibrated(create_index, tmp_path):
    paths = [tmp_path / f"{seed}.npy" for seed in range(10)]
    for seed, path in enumerate(paths):
        np.save(path, generate_mixture(600, seed))
    index = create_index("ivfpq/2", paths, index_maintenance="manual")
    queries = generate_mixture(200, 11)
    # Without any calibration, every row would be estimated whatever the target.
    assert measure_recall(index, create_index("flat", paths), queries, target_recall=0.3) < 0.97
