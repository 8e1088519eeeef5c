"""vidx.ray on a local cluster of two one-core nodes."""

import os
import shutil
import signal
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import ray
import vidx
from ray.cluster_utils import Cluster
from support import draw_scene, run_vidx
from vidx.ray import Builder, Searcher, pairs
from vidx.ray.command import main

RNG = np.random.default_rng(0)
VECTORS = RNG.integers(0, 3, (30_000, 16)).astype(np.float32) + 1  # with many ties
QUERIES = VECTORS[:200] + RNG.integers(0, 2, (200, 16))
MANUAL_MAINTENANCE = {"index.maintenance": "manual"}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    node = {"num_cpus": 1, "object_store_memory": 100 << 20}
    local_cluster = Cluster(
        initialize_head=True, head_node_args=node | {"include_dashboard": False}
    )
    local_cluster.worker_node = local_cluster.add_node(**node)
    ray.init(local_cluster.address)
    yield local_cluster
    ray.shutdown()
    local_cluster.shutdown()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    for file_index in range(60):
        draw_scene(file_index // 4, file_index % 4 * 25, directory / f"{file_index:02}.jpg")
    return directory


def save_vector_files(vectors):
    """Saves `vectors` as 7 files, each of which becomes a segment. Returns the paths."""
    for file_index, rows in enumerate(np.array_split(vectors, 7)):
        np.save(f"{file_index}.npy", rows)
    return [f"{file_index}.npy" for file_index in range(7)]


def list_asset_names(directory):
    assert not list(Path(directory).glob("lent*"))
    return sorted(path.name for path in Path(directory).glob("assets/*/*"))


def assert_results_equal(actual, expected):
    assert [type(value) for value in actual] == [type(value) for value in expected]
    for actual_rows, expected_rows in zip(actual, expected, strict=True):
        assert all(np.array_equal(a, b) for a, b in zip(actual_rows, expected_rows, strict=True))


@contextmanager
def kill_worker_during_call(cluster, process_title):
    """Kills one worker of `cluster` while its command line contains `process_title`."""
    killed_pids, stop_event = [], threading.Event()
    raylet_pids = [node.all_processes["raylet"][0].process.pid for node in cluster.list_all_nodes()]

    def find_and_kill():
        while not killed_pids and not stop_event.is_set():
            children_files = [
                path for pid in raylet_pids for path in Path(f"/proc/{pid}/task").glob("*/children")
            ]
            with suppress(OSError):
                for pid in " ".join(path.read_text() for path in children_files).split():
                    if (
                        not killed_pids
                        and process_title in Path(f"/proc/{pid}/cmdline").read_bytes()
                    ):
                        os.kill(int(pid), signal.SIGKILL)
                        killed_pids.append(pid)
            time.sleep(0.002)

    (killer_thread := threading.Thread(target=find_and_kill)).start()
    try:
        yield
    finally:
        stop_event.set()
        killer_thread.join()
    assert killed_pids


@pytest.mark.parametrize("backend", ["hn-exact", "ivfpq"])
def test_build_gives_the_same_files_if_a_worker_is_killed(cluster, backend):
    inputs = save_vector_files(VECTORS)
    vidx.create("local", backend, MANUAL_MAINTENANCE).add(inputs)
    index = vidx.create("distributed", backend, MANUAL_MAINTENANCE)
    with kill_worker_during_call(cluster, b"ray::_build_batch"):
        assert len(index.add(inputs, builder=Builder())) == len(VECTORS)
    assert list_asset_names("distributed") == list_asset_names("local")
    index.verify()


def test_the_commands_give_the_same_files_and_pairs(cluster, photos, capsys):
    os.mkdir("photos")
    for file_index in range(540):
        shutil.copy(photos / f"{file_index % 60:02}.jpg", f"photos/{file_index:03}.jpg")
    Path("photos/40-broken.jpg").write_text("no photo")
    run_vidx("add local photos", 5)
    assert main(["add", "distributed", "photos"]) == 5
    assert capsys.readouterr().err.count("skipped photos/40-broken.jpg") == 1
    assert list_asset_names("distributed") == list_asset_names("local")
    run_vidx("pairs local -o local.txt")
    assert main(["pairs", "distributed", "-o", "distributed.txt"]) == 0
    assert Path("distributed.txt").read_text() == Path("local.txt").read_text() != ""
    os.remove("photos/007.jpg")
    run_vidx("pairs local -o local.txt", 5)
    assert main(["pairs", "distributed", "-o", "distributed.txt"]) == 5
    assert Path("distributed.txt").read_text() == Path("local.txt").read_text()
    assert "007.jpg" not in Path("distributed.txt").read_text()
    assert main(["add", "distributed", "photos", "-b", "absent"]) == 2


def test_photo_queries_are_split(photos):
    index = vidx.create("a")
    index.add(photos)
    paths = sorted(photos.iterdir())[:7]
    with Searcher(index) as searcher:
        assert_results_equal(searcher.search(paths, 5), index.search(paths, 5))
        assert_results_equal(searcher.search(ids=[3, 9, 4]), index.search(ids=[3, 9, 4]))


def test_vector_queries_are_split():
    index = vidx.create("a")
    index.add(VECTORS)
    with Searcher(index, actors=2, whole=True) as searcher:
        for options in {}, {"radius": index.search(QUERIES[0], 30)[0][-1]}:
            for queries in QUERIES[:7], QUERIES[0], QUERIES[:0]:
                assert_results_equal(
                    searcher.search(queries, **options), index.search(queries, **options)
                )


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_sharded_search_is_exact(metric):
    settings = MANUAL_MAINTENANCE | {"index.metric": metric, "buffer-merge.main": "hn-exact"}
    index = vidx.create("a", "buffer-merge", settings)
    index.add(save_vector_files(VECTORS[:-20]), RNG.permutation(len(VECTORS) - 20))
    index.add(VECTORS[-20:], group="late")
    index.remove(range(0, len(VECTORS), 7))
    radius = index.search(QUERIES[0], 30)[0][-1]
    with Searcher(index) as searcher:
        assert len(list(Path("a").glob("lent*/shard-*"))) == 2
        for options in [
            {},
            {"k": 500},
            {"radius": radius},
            {"radius": radius, "k": 3},
            {"group": "late", "k": 50},
            {"allow": [1, 2, 7]},
        ]:
            for queries in QUERIES, QUERIES[0], QUERIES[:0]:
                assert_results_equal(
                    searcher.search(queries, **options), index.search(queries, **options)
                )
        with pytest.raises(vidx.Error, match="dimension 3") as exception_info:
            searcher.search([1, 2, 3])
        assert exception_info.value.code == "bad_input"
    assert not list(Path("a").glob("lent*"))


def test_add_without_free_cores_is_an_error():
    with pytest.raises(vidx.Error, match="no node has 2 cores"):
        Builder(threads=2)
    index = vidx.create("a", settings=MANUAL_MAINTENANCE)
    index.add(inputs := save_vector_files(VECTORS))
    with Searcher(index) as searcher:
        searcher.search(QUERIES)
        with pytest.raises(vidx.Error, match="no batch finished"):
            index.add(inputs, group="again", builder=Builder(timeout=1))
    assert len(index) == len(VECTORS)


def test_workers_use_the_overridden_model_path(small_clip, photos):
    shutil.copytree(small_clip[2], "model")
    inputs = sorted(photos.iterdir())
    vidx.create("a", settings={"extract.kind": "onnx", "extract.model": "model"}).add(inputs[:5])
    os.rename("model", "moved")
    index = vidx.open("a", settings={"extract.model": "moved"})
    assert len(index.add(inputs, builder=Builder())) == 60
    with Searcher(index) as searcher:
        assert_results_equal(searcher.search(text=["a cat"]), index.search(text=["a cat"]))


def test_pairs_of_few_items():
    index = vidx.create("a")
    assert pairs(index).shape == (0, 2)
    index.add([[0], [1], [5]])
    assert pairs(index, 1).tolist() == [[0, 1], [1, 2]]


def test_a_killed_actor_changes_nothing_and_a_lost_node_is_an_error(cluster):
    index = vidx.create("a", "flat", MANUAL_MAINTENANCE)
    index.add(save_vector_files(VECTORS))
    many_queries = np.tile(QUERIES, (20, 1))
    expected = index.search(many_queries)
    with Searcher(index) as searcher:
        index.remove(range(1000))
        index.compact()
        with kill_worker_during_call(cluster, b"ray::_ShardActor.search"):
            assert_results_equal(searcher.search(many_queries), expected)
    index.add(save_vector_files(VECTORS), group="again")
    with Searcher(index, timeout=5) as searcher:
        with suppress(vidx.Error):  # a busy machine may start the actors more slowly
            searcher.search(QUERIES)
        cluster.remove_node(cluster.worker_node)
        with pytest.raises(vidx.Error, match="is lost"):
            for _ in range(100):  # the actor briefly outlives its node
                assert_results_equal(searcher.search(QUERIES), index.search(QUERIES))
                time.sleep(0.1)
    cluster.worker_node = cluster.add_node(num_cpus=1, object_store_memory=100 << 20)
