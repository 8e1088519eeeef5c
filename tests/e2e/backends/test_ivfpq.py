"""ivfpq: the same files and results at any thread count and SIMD level."""

import numpy as np
import pytest
from support import assert_deterministic, list_simd_levels


@pytest.mark.parametrize("backend", ["ivfpq/1", "ivfpq/2"])
@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_same_at_any_thread_count_and_simd_level(backend, metric):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((2600, 70)) / np.sqrt(np.arange(1, 71)) + 0.1
    for name, part in zip(("base", "more", "queries"), np.split(rows, [2200, 2550]), strict=True):
        np.save(name, part.astype(np.float32))
    configurations = [(16, list_simd_levels()[-1]), *enumerate(list_simd_levels(), 1)]
    add_arguments = [
        f"{name}.npy -b {backend} -s index.metric={metric}" for name in ("base", "more")
    ]
    files, _ = assert_deterministic(configurations, add_arguments, "queries.npy")
    assert len(files) == 5
