"""Repeatedly kills a writer of one index at random times.

Set VIDX_TEST_KILLS=1000 for a soak test.
"""

import os
import signal
import time
import warnings

import numpy as np
import vidx

KILL_COUNT = int(os.environ.get("VIDX_TEST_KILLS", 40))
STEP_COUNT, DIMENSION = 60, 8
BACKENDS = [
    ("hn-exact", {}),
    ("ivfpq", {"ivfpq.nlist": 8}),
    ("buffer-merge", {"buffer-merge.merge_threshold": 30, "ivfpq.nlist": 8}),
]


def generate_step(rng, items, next_id):
    """Returns a random call on an index, and the expected items and next auto-increment id."""
    action, count = rng.integers(10), rng.choice([1, 3, 80])
    vectors = rng.standard_normal((count, DIMENSION)).astype(np.float32)
    selected_ids = rng.permutation(list(items))[:count].tolist()
    if action == 0:
        return lambda index: index.compact(), items, next_id
    if action == 1:
        backend = BACKENDS[rng.integers(len(BACKENDS))]
        return lambda index: index.rebuild(*backend), items, next_id
    if action < 4 and selected_ids:
        new_items = dict(zip(selected_ids, map(bytes, vectors), strict=False))
        return (
            lambda index: index.add(vectors[: len(selected_ids)], selected_ids, replace=True),
            items | new_items,
            next_id,
        )
    if action < 6 or len(items) > 600:
        remaining_items = {key: value for key, value in items.items() if key not in selected_ids}
        return lambda index: index.remove(selected_ids), remaining_items, next_id
    new_items = dict(enumerate(map(bytes, vectors), next_id))
    return lambda index: index.add(vectors), items | new_items, next_id + count


def run_until_killed(path, calls, kill_delay):
    """Runs `calls` in a child, kills it after `kill_delay` seconds, and counts completed calls."""
    read_fd, write_fd = os.pipe()
    child_pid = os.fork()
    if not child_pid:
        try:
            warnings.simplefilter("ignore", vidx.Notice)
            with vidx.open(path) as index:
                for call in calls:
                    call(index)
                    os.write(write_fd, b".")
            signal.pause()
        finally:
            os._exit(1)
    os.close(write_fd)
    time.sleep(kill_delay)
    os.kill(child_pid, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child_pid, 0)[1]), "a call failed"
    with open(read_fd, "rb") as acknowledgements:
        return len(acknowledgements.read())


def test_nothing_acknowledged_is_lost_and_nothing_is_added_twice(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "index"
    vidx.create(path, *BACKENDS[-1]).close()
    state = {}, 0
    for _ in range(KILL_COUNT):
        calls, states = [], [state]
        for _ in range(STEP_COUNT):
            call, *next_state = generate_step(rng, *states[-1])
            calls.append(call)
            states.append(next_state)
        acknowledged_count = run_until_killed(path, calls, rng.uniform(0, 0.05))
        with vidx.open(path, readonly=True) as index:
            index.verify()
            ids = index.search(np.zeros(DIMENSION), 10_000)[1]
            actual_items = dict(zip(ids.tolist(), map(bytes, index.get(ids)), strict=True))
            assert len(ids) == len(actual_items) == len(index)
        matching_states = [
            candidate
            for candidate in states[acknowledged_count : acknowledged_count + 2]
            if candidate[0] == actual_items
        ]
        assert matching_states
        state = matching_states[0]


def test_forked_writers_draw_different_wal_salts(tmp_path):
    paths = [tmp_path / name for name in "abc"]
    for path in paths:
        with vidx.create(path, "hn-exact") as index:
            index.add(np.ones((1, DIMENSION), np.float32))  # seeds SQLite's generator
    for path in paths:
        child_pid = os.fork()
        if not child_pid:
            try:
                index = vidx.open(path)
                index.add(np.ones((1, DIMENSION), np.float32))
            finally:
                os._exit(0)  # without closing, so that the WAL stays
        os.waitpid(child_pid, 0)
    salts = {(path / "catalog.db-wal").read_bytes()[16:24] for path in paths}
    assert len(salts) == len(paths)
