"""Distributed builds and shards, with an in-process builder instead of a cluster."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import vidx
from vidx import _core

VECTORS = np.random.default_rng(0).normal(size=(2500, 32)).astype(np.float32)
MANUAL_MAINTENANCE = {"index.maintenance": "manual"}
FLAT_SEGMENT_ROWS = 1 << 18
VECTOR_FILES = ["a.npy", "b.npy", "c.npy"]


class LocalBuilder:
    """Builds each batch when it is awaited: twice, and from another working directory."""

    def __init__(self, before_build=None, after_build=None):
        self.batches, self.before_build, self.after_build = [], before_build, after_build

    @contextmanager
    def start_job(self):
        yield self

    def submit_batch(self, template_path, batch):
        self.batches.append((template_path, batch))

    def wait_for_batch(self, batch_index):
        template_path, batch = self.batches[batch_index]
        if self.before_build:
            template_path, batch = self.before_build(batch_index, template_path, batch) or (
                template_path,
                batch,
            )
        working_directory = os.getcwd()
        os.chdir("/")
        try:
            for _ in range(2):
                _core.build_batch(
                    vidx.open(os.fsdecode(template_path), readonly=True)._handle, *batch
                )
        finally:
            os.chdir(working_directory)
        if self.after_build:
            self.after_build(batch_index, Path(os.fsdecode(batch[-1])))


@pytest.fixture(autouse=True)
def input_files(use_temporary_directory):
    for name, rows in zip(VECTOR_FILES, np.split(VECTORS, [700, 1400]), strict=True):
        np.save(name, rows)


def list_asset_names(directory):
    assert not list(Path(directory).glob("lent*"))
    return sorted(path.name for path in Path(directory).glob("assets/*/*"))


def save_photos(count):
    if not list(Path(vidx.__file__).parent.glob("vidx/extract-orb*.ini")):
        pytest.skip("built without photo support")
    rng = np.random.default_rng(1)
    os.mkdir("photos")
    for i in range(count):
        pixels = rng.integers(0, 256, (12, 12), np.uint8).repeat(8, 0).repeat(8, 1)
        Path(f"photos/{i:04}.pgm").write_bytes(b"P5 96 96 255\n" + pixels.tobytes())


@pytest.mark.parametrize(("removed_ids", "batch_count"), [([5, 6], 2), ([5, 9], 1)])
def test_only_missing_rows_are_built(removed_ids, batch_count):
    index, builder = vidx.create("v", "flat"), LocalBuilder()
    index.add(VECTOR_FILES[0])
    index.remove(removed_ids)
    assert np.array_equal(index.get(index.add(VECTOR_FILES[:2], builder=builder)), VECTORS[:1400])
    assert (len(index), len(builder.batches)) == (1400, batch_count)


@pytest.mark.parametrize("backend", ["flat", "hn-exact", "ivfpq", "buffer-merge"])
@pytest.mark.parametrize("ids", [None, np.arange(2500)[::-1] * 3])
def test_vectors_give_the_same_files(backend, ids):
    settings = {"buffer-merge.merge_threshold": 50} if backend == "buffer-merge" else {}
    local, distributed = (vidx.create(name, backend, settings) for name in ["local", "distributed"])
    builder, names = LocalBuilder(), [f"row {i}" for i in range(2500)]
    expected = local.add(VECTOR_FILES, ids, names, group="g")
    assert (distributed.add(VECTOR_FILES, ids, names, group="g", builder=builder) == expected).all()
    assert len(builder.batches) == 3
    assert list_asset_names("distributed") == list_asset_names("local")
    assert distributed.info() | {"path": 0} == local.info() | {"path": 0}
    assert distributed.names(expected) == names
    distributed.verify()


def test_an_interrupted_add_resumes_and_adds_nothing_twice():
    def time_out_second_batch(batch_index, template_path, batch):
        if batch_index == 1:
            raise TimeoutError

    row_count = 2 * FLAT_SEGMENT_ROWS + 5
    np.save("long.npy", np.arange(row_count, dtype=np.float32)[:, None])
    vidx.create("local", "flat").add("long.npy")
    index = vidx.create("distributed", "flat")
    with pytest.raises(TimeoutError):
        index.add("long.npy", builder=LocalBuilder(time_out_second_batch))
    assert len(index) == FLAT_SEGMENT_ROWS
    for batch_count in 2, 0:
        assert np.array_equal(
            index.add("long.npy", builder=(builder := LocalBuilder())), range(row_count)
        )
        assert len(builder.batches) == batch_count
    assert list_asset_names("distributed") == list_asset_names("local")


def create_corrupting_builder(select_file):
    def flip_bit(batch_index, output_path):
        path = select_file(output_path.glob("assets/*/*"), key=lambda file: file.stat().st_size)
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)

    return LocalBuilder(after_build=flip_bit)


def create_builder_with_batch_field(field_index, value):
    return LocalBuilder(
        lambda _, template_path, batch: (
            template_path,
            (*batch[:field_index], value, *batch[field_index + 1 :]),
        )
    )


def create_builder_with_other_model():
    vidx.create("other", "ivfpq").add(VECTOR_FILES)
    return LocalBuilder(lambda _, template_path, batch: (b"%s/other" % os.getcwdb(), batch))


@pytest.mark.parametrize(
    ("create_builder", "expected_message"),
    [
        (lambda: create_corrupting_builder(min), "is corrupt"),
        (lambda: create_corrupting_builder(max), "is corrupt"),
        (lambda: create_builder_with_batch_field(2, b"%s/b.npy" % os.getcwdb()), "ids and values"),
        (lambda: create_builder_with_batch_field(4, 7), "ids and values"),
        (lambda: create_builder_with_batch_field(3, 1), "expected 700 rows"),
        (lambda: create_builder_with_batch_field(0, 0), "count is 0, expected 1 to"),
        (create_builder_with_other_model, "another model"),
        (
            lambda: LocalBuilder(after_build=lambda _, output_path: shutil.rmtree(output_path)),
            "parcel-0",
        ),
    ],
)
def test_invalid_batch_output_is_rejected(create_builder, expected_message):
    index = vidx.create("distributed", "ivfpq")
    with pytest.raises(vidx.Error, match=expected_message):
        index.add("a.npy", builder=create_builder())
    assert (len(index), list_asset_names("distributed")) == (0, [])


@pytest.mark.parametrize("unreadable_indices", [[], [3], range(256, 512)])
def test_photos_give_the_same_files_whatever_a_worker_cannot_read(unreadable_indices):
    def replace_paths(batch_index, template_path, batch):
        paths = [
            b"%s.gone" % os.getcwdb() if 256 * batch_index + i in unreadable_indices else path
            for i, path in enumerate(batch[1])
        ]
        return template_path, (batch[0], tuple(paths), *batch[2:])

    save_photos(600)
    vidx.create("local", "orb-lsh").add("photos")
    index = vidx.create("distributed", "orb-lsh")
    assert index.add("photos", builder=LocalBuilder(replace_paths)).tolist() == list(range(600))
    assert list_asset_names("distributed") == list_asset_names("local")
    assert index.names([599]) == ["0599.pgm"]


def test_shards_keep_their_snapshot_until_they_are_freed():
    index = vidx.create(
        "a", "buffer-merge", MANUAL_MAINTENANCE | {"buffer-merge.merge_threshold": 50}
    )
    index.add(VECTOR_FILES)
    index.add(VECTORS[:10], group="late")
    index.remove([5, 2505])
    live_ids = index.ids()
    shards_handle, paths = _core.split_index(index._handle, 3)
    index.remove(range(2000))
    index.compact()
    shards = [vidx.open(os.fsdecode(path), readonly=True) for path in paths]
    assert len(shards) == 3
    assert np.array_equal(np.sort(np.concatenate([shard.ids() for shard in shards])), live_ids)
    assert sum(shard.search(VECTORS[0], 50, group="late")[1].size for shard in shards) == 9
    for shard in shards:
        shard.verify()
        assert np.array_equal(shard.get(shard.ids()), VECTORS[shard.ids() % 2500])
    assert not list(Path("a").glob("lent*/*/*-wal"))
    del shards_handle
    assert not list(Path("a").glob("lent*"))


def test_compact_removes_the_export_directory_of_a_killed_process():
    index = vidx.create("a", "flat")
    index.add(VECTORS)
    if not (child_pid := os.fork()):
        os._exit(len(_shards_handle := _core.split_index(index._handle, 2)))
    os.waitpid(child_pid, 0)
    assert list(Path("a").glob("lent*"))
    index.compact()
    assert not list(Path("a").glob("lent*"))
