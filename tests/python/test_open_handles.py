"""Open handles, while other code or other processes access the index's files."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import vidx
from support import (
    assert_raises_error,
    call_in_child,
    generate_rows,
    list_assets,
    read_items,
    run_in_child,
    start_child,
)

QUERY = generate_rows(1, seed=9)[0]
NOBODY_ID = 65534


def run_python(code):
    """Runs `code` in a new process, which shares no file descriptor with this one."""
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False, timeout=120
    )


def create_populated_index(path, count, backend=None, seed=0, **options):
    index = vidx.create(path, backend, **options)
    index.add(generate_rows(count, seed=seed))
    return index


def count_descriptors():
    return len(os.listdir("/proc/self/fd"))


def test_copying_its_own_index_loses_no_commit():
    def write_and_exit():
        index = create_populated_index("index", 100, "buffer-merge")
        shutil.copytree("index", "copy")
        assert run_python("import vidx; vidx.open('index').close()").returncode == 0
        index.add(generate_rows(50))
        os._exit(0)

    call_in_child(write_and_exit)
    assert (len(vidx.open("index")), len(vidx.open("copy"))) == (150, 100)


def test_a_reader_that_archives_the_index_stays_current():
    create_populated_index("index", 10).close()
    reader = vidx.open("index", readonly=True)
    shutil.make_archive("archive", "tar", "index")
    for removed_id in range(2):
        run_python(f"import vidx; i = vidx.open('index'); i.remove([{removed_id}]); i.close()")
        assert len(reader) == 9 - removed_id


def test_other_sqlite_connections_keep_their_locks():
    create_populated_index("index", 10).close()
    lock_catalog = (
        "import fcntl; file = open('index/catalog.db', 'r+b');"
        "fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 510, 0x40000002)"
    )
    descriptor_count = count_descriptors()
    with closing(sqlite3.connect("index/catalog.db")) as external_connection:
        external_connection.execute("SELECT * FROM state").fetchall()
        for _ in range(30):
            with vidx.open("index") as index:
                index.add(generate_rows(1))
        assert "BlockingIOError" in run_python(lock_catalog).stderr
        assert external_connection.execute("SELECT highest_id FROM state").fetchall() == [(39,)]
        assert count_descriptors() < descriptor_count + 15
    assert len(vidx.open("index")) == 40
    assert count_descriptors() == descriptor_count


def swap_by_rename():
    os.rename("index", "old")
    os.rename("new", "index")


def swap_link():
    os.symlink("new", "next")
    os.rename("next", "current")


@pytest.mark.parametrize("swap", [swap_by_rename, swap_link, lambda: shutil.rmtree("index")])
def test_a_swapped_or_deleted_index_fails_the_next_call(swap):
    create_populated_index("index", 100).close()
    create_populated_index("new", 5).close()
    os.symlink("index", "current")
    reader = vidx.open("current", readonly=True)
    reader.search(QUERY)
    swap()
    for call in (len, lambda i: i.search(QUERY), lambda i: i.names([1]), vidx.Index.verify):
        with assert_raises_error("not_found", "removed or replaced"):
            call(reader)


def test_an_index_that_is_copied_over_is_read_again():
    create_populated_index("index", 100).close()
    create_populated_index("new", 5, seed=1).close()
    reader = vidx.open("index", readonly=True)
    reader.search(QUERY)
    shutil.copytree("new", "index", dirs_exist_ok=True)
    assert read_items(reader) == read_items(vidx.open("new"))


def test_a_reader_follows_a_writer_after_the_wal_files_are_deleted():
    create_populated_index("index", 10).close()
    reader = vidx.open("index", readonly=True)
    os.unlink("index/catalog.db-wal")
    os.unlink("index/catalog.db-shm")
    run_python("import vidx; vidx.open('index').remove([1])")
    assert len(reader) == 9


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("keeps_handle", [False, True])
def test_a_reader_without_write_permission_during_writes(keeps_handle):
    """The writer opens and closes the index each time, so its WAL is created and deleted."""

    def write_forever():
        while True:
            with vidx.open(path) as index:
                index.add(generate_rows(10))
            for _ in range(10):
                vidx.open(path).close()

    def read_repeatedly():
        os.setgroups([])
        os.setgid(NOBODY_ID)
        os.setuid(NOBODY_ID)
        persistent_reader, counts = vidx.open(path, readonly=True), [0]
        while len(set(counts)) < 60:
            reader = persistent_reader if keeps_handle else vidx.open(path, readonly=True)
            reader.verify()
            counts.append(len(reader.search(QUERY, 1 << 20)[1]))
        assert counts == sorted(counts) and all(count % 10 == 0 for count in counts)

    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        path = f"{directory}/index"
        create_populated_index(path, 10, threads=1).close()
        if is_package_private():
            pytest.skip("another user cannot read the installed plugins")
        with run_in_child(write_forever):
            call_in_child(read_repeatedly)


def is_package_private():
    parents = Path(vidx.__file__).resolve().parents
    return any(not parent.stat().st_mode & 0o001 for parent in parents)


@pytest.mark.parametrize("backend", ["flat", "hn-exact", "ivfpq"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.999])
def test_a_truncated_file_fails_the_call_until_it_is_restored(backend, kept_fraction):
    settings = {"ivfpq.nlist": 8} if backend == "ivfpq" else {}
    index = create_populated_index("index", 3000, backend, settings=settings)
    expected = index.search(QUERY)[1].tolist()
    for path in list_assets("index"):
        content = path.read_bytes()
        os.truncate(path, int(len(content.rstrip(b"\0")) * kept_fraction))
        with assert_raises_error("corrupt", path.name):
            index.search(QUERY)
        path.write_bytes(content)
        assert index.search(QUERY)[1].tolist() == expected


def test_copying_files_over_a_searched_index_gives_an_error_or_the_right_result():
    index = create_populated_index("index", 30_000, threads=2)
    queries, ids = generate_rows(200, seed=5), index.ids()
    expected_hits, expected_rows = index.search(queries)[1], index.get(ids)
    contents = {path: path.read_bytes() for path in list_assets("index")}

    def overwrite_forever():
        while True:
            for path, content in contents.items():
                time.sleep(0.01)
                path.write_bytes(content)

    failure_count = 0
    with run_in_child(overwrite_forever):
        while failure_count < 200:
            try:
                assert np.array_equal(index.search(queries)[1], expected_hits)
                assert np.array_equal(index.get(ids), expected_rows)
            except vidx.Error as error:
                assert error.code == "corrupt"
                failure_count += 1
                time.sleep(0.001)


def test_another_mapping_still_gets_its_signal():
    create_populated_index("index", 10).close()
    result = run_python(
        "import mmap, os, vidx; vidx.open('index').search([0] * 8);"
        "file = open('own', 'w+b'); file.truncate(8192); view = mmap.mmap(file.fileno(), 8192);"
        "file.truncate(0); view[5000]"
    )
    assert result.returncode == -signal.SIGBUS


def test_failed_searches_leak_no_mapping():
    create_populated_index("index", 600, "ivfpq", settings={"ivfpq.nlist": 8}).close()
    for path in list_assets("index"):
        content = path.read_bytes()
        path.write_bytes(b"?" + content[1:])
        with vidx.open("index") as index:
            for _ in range(20):
                with assert_raises_error("corrupt", path.name):
                    index.search(QUERY)
            assert path.name not in Path("/proc/self/maps").read_text()
        path.write_bytes(content)


def test_a_child_does_not_keep_the_locks_of_a_killed_writer():
    """The parent forks from the callback of an add, while it holds the writer's lock."""
    create_populated_index("index", 10).close()
    np.save("rows.npy", generate_rows(5))
    release_read_fd, release_write_fd = os.pipe()

    class ForkingBuilder:
        def start_job(self):
            return closing(self)

        def submit_batch(self, *_):
            start_child(lambda: (os.close(release_write_fd), os.read(release_read_fd, 1)))
            os._exit(0)

    call_in_child(lambda: vidx.open("index").add("rows.npy", builder=ForkingBuilder()))
    with vidx.open("index", settings={"index.lock_timeout": 10}) as index:
        index.add(generate_rows(1))
        index.compact()
    assert sorted(os.listdir("index")) == ["assets", "catalog.db", "commit.mark", "mirror.db"]
    os.close(release_write_fd)
    os.close(release_read_fd)


@pytest.mark.parametrize("statement", ["BEGIN", "BEGIN IMMEDIATE"])
def test_waiting_for_an_external_connection_times_out_or_is_interrupted(statement):
    create_populated_index("index", 10).close()
    index = vidx.open("index", settings={"index.lock_timeout": 0})
    index.remove([1])
    with closing(sqlite3.connect("index/catalog.db")) as external_connection:
        external_connection.execute(statement)
        external_connection.execute("SELECT * FROM state").fetchall()
        with assert_raises_error("busy", "index.lock_timeout"):
            index.compact()
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            vidx.open("index").compact()
        signal.signal(signal.SIGINT, previous_handler)
    index.compact()
    assert len(index) == 9


@pytest.mark.parametrize("backend", ["flat", "buffer-merge"])
def test_a_file_size_limit_is_an_error_and_not_a_signal(backend):
    index = create_populated_index("index", 10, backend)

    def add_past_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))
        with assert_raises_error("io_error", "File too large"):
            index.add(generate_rows(4900))

    call_in_child(add_past_limit)
    index.verify()
    assert len(index) == 10


def test_verify_finds_corruption_in_every_page_of_the_mirror(tmp_path):
    path, page_size = tmp_path / "index", 4096
    with vidx.create(path, "buffer-merge") as index:
        index.remove(index.add(np.ones((100, 64), np.float32)))
    mirror = (path / "mirror.db").read_bytes()
    free_page_count = int.from_bytes(mirror[36:40], "big")
    assert free_page_count > 1
    for offset in range(page_size + 100, len(mirror), page_size):
        corrupted = bytearray(mirror)
        corrupted[offset] ^= 1
        (path / "mirror.db").write_bytes(corrupted)
        with pytest.raises(vidx.Error, match="mirror"), vidx.open(path, readonly=True) as index:
            index.verify()


def test_a_catalog_that_lost_only_trailing_zeros_stays_writable(tmp_path):
    path = tmp_path / "index"
    with vidx.create(path, "buffer-merge") as index:
        index.remove(index.add(np.ones((100, 64), np.float32)))
    catalog = path / "catalog.db"
    catalog.write_bytes(catalog.read_bytes()[:-100])
    with vidx.open(path) as index:
        index.add(np.ones((3, 64), np.float32))
        assert (path / "mirror.db").stat().st_size % 4096 == 0
        index.compact()
        index.verify()
        assert len(index) == 3
