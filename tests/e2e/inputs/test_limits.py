"""Input beyond a documented limit is rejected in little memory, and a full disk loses no data."""

import io
import os
import resource
import struct
import subprocess
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from support import (
    IS_SANITIZED,
    VIDX_EXECUTABLE,
    assert_command_fails,
    get_info,
    has_plugin,
    run_and_get_column,
    run_vidx,
)


@pytest.fixture
def resource_limits():
    """Returns subprocess options that limit the command to 64 MiB of data and 5 s of CPU time."""

    def set_limits():
        if not IS_SANITIZED:  # ASan reserves terabytes
            resource.setrlimit(resource.RLIMIT_DATA, (64 << 20, 64 << 20))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    return {"preexec_fn": set_limits}


def write_npy_header(path, shape, descr="<f4", fortran_order=False):
    header = {"descr": descr, "fortran_order": fortran_order, "shape": shape}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)


@pytest.mark.usefixtures("indexed_vectors")
def test_a_header_that_declares_more_than_the_file_holds(resource_limits):
    write_npy_header("rows.npy", (2**40, 5))
    write_npy_header("overflow.npy", (2**62, 2**62))
    write_npy_header("empty.npy", (2**40, 0), fortran_order=True)
    write_npy_header("ids.npy", (2**40,), "<i8")
    write_npy_header("set.npy", (2**40, 32), "|u1")
    Path("rows.fbin").write_bytes(struct.pack("<II", 2**32 - 1, 5))
    Path("row.fvecs").write_bytes(struct.pack("<If", 2**31 - 1, 0))
    for path in ("rows.npy", "overflow.npy", "empty.npy", "rows.fbin", "row.fvecs"):
        for line in (f"add v {path}", f"query v {path}", f"compare flat --data {path}"):
            assert_command_fails(f"{line} --threads 1", 1, path, "rows of", **resource_limits)
    assert_command_fails("add v q.npy --ids ids.npy", 1, "ids.npy", "truncated", **resource_limits)
    assert_command_fails(
        "add sets set.npy -b orb-lsh", 1, "set.npy", "truncated", **resource_limits
    )


@pytest.mark.parametrize("layout", [{"chunks": (7, 2)}, {"compression": "gzip"}, {}])
def test_hdf5_rows_that_were_never_written(base_vectors, resource_limits, layout):
    if not has_plugin("hdf5-reader"):
        pytest.skip("built without HDF5")
    with h5py.File("sparse.h5", "w") as file:
        rows = file.create_dataset("train", (2**40, 5), "f4", **layout)
        if layout:
            rows[:50] = base_vectors
    assert_command_fails("add v sparse.h5", 1, "sparse.h5", "never written", **resource_limits)
    with h5py.File("complete.h5", "w") as file:
        file.create_dataset("train", data=base_vectors, **layout)
    run_vidx("add v complete.h5")
    assert get_info("v")["items"] == "50"


def test_the_dimension_limit(resource_limits):
    for dimension in (8193, 65536, 65537):
        np.save(f"{dimension}.npy", np.eye(2, dimension, dtype="f4"))
    assert_command_fails("add v 65537.npy", 1, "65537", "65536", **resource_limits)
    assert_command_fails("add v 8193.npy -b ivfpq", 1, "8193", "8192", **resource_limits)
    run_vidx("add v 65536.npy")
    assert run_and_get_column("query v 65536.npy -k 1", "id") == ["0", "1"]


@pytest.mark.parametrize("backend", ["flat", "hn-exact", "ivfpq/1", "ivfpq/2", "buffer-merge"])
def test_memory_for_k_is_bounded_by_the_item_count(resource_limits, backend):
    np.save("rows.npy", np.random.default_rng(0).standard_normal((2100, 3)))
    run_vidx(f"add v rows.npy -b {backend}")
    assert (
        len(
            run_and_get_column(
                f"query v --id 0 -k {2**63 - 1} --threads 1", "id", **resource_limits
            )
        )
        == 2099
    )
    assert_command_fails(f"query v --id 0 -k {2**63}", 2, str(2**63 - 1), **resource_limits)


@pytest.mark.usefixtures("photos")
def test_the_pixel_limit(resource_limits):
    def encode_image(**options):
        Image.new("L", (8, 8)).save(buffer := io.BytesIO(), **options)
        return bytearray(buffer.getvalue())

    png, jpeg = encode_image(format="png"), encode_image(format="jpeg", progressive=True)
    struct.pack_into(">II", png, 16, 40_000, 40_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc2") + 5, 40_000, 40_000)
    Path("photos/a/huge.png").write_bytes(png)
    Path("photos/a/huge.jpg").write_bytes(jpeg)
    messages = run_vidx("add p photos/a --threads 1", 5, **resource_limits).stderr
    assert messages.count("40000 x 40000, and the limit is 1000 megapixels") == 2
    assert get_info("p")["items"] == "2"


@pytest.mark.usefixtures("base_vectors")
def test_the_wrapper_nesting_limit(resource_limits):
    """test-wrapper-N wraps test-wrapper-(N+1), and the eighth wraps flat."""
    assert_command_fails(
        "add v base.npy -b test-wrapper-1", 2, "at most 8 backends", **resource_limits
    )
    run_vidx("add v base.npy -b test-wrapper-2")
    assert get_info("v")["test-wrapper-8.inner"] == "flat/1"


FULL_DISK_SCRIPT = """
mount -t tmpfs -o size=4m none disk || exit 77
vidx=$1
fill() { head -c 5M /dev/zero > disk/filler 2> /dev/null; truncate -s -$1K disk/filler; }
for free_kib in 0 8 32 48 64 96 128 192 256 384 1024; do
    for line in "add disk/v more.npy" "add disk/v q.npy" "remove disk/v 1 2 3" "compact disk/v" \
        "rebuild disk/v -b hn-exact" "pairs disk/v -k 2"; do
        rm -rf disk/*; cp -r v disk/v; fill $free_kib
        $vidx $line > /dev/null 2> message
        status=$?
        $vidx query disk/v --id 9 > /dev/null
        rm disk/filler
        echo "${line#* disk/v}|$status|$($vidx verify disk/v 2>&1)|$(tail -n 1 message)"
    done
done
"""


@pytest.mark.usefixtures("base_vectors")
def test_writes_to_a_full_file_system():
    np.save("more.npy", np.random.default_rng(0).standard_normal((2000, 5)))
    run_vidx(
        "add v base.npy -b buffer-merge -s buffer-merge.main=flat -s buffer-merge.merge_threshold=9"
    )
    run_vidx("remove v 0")
    os.mkdir("disk")
    result = subprocess.run(
        ["unshare", "-rm", "bash", "-c", FULL_DISK_SCRIPT, "-", VIDX_EXECUTABLE],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == 77 or result.stderr.startswith("unshare:"):
        pytest.skip("this user cannot mount a tmpfs")
    item_count_changes = {" more.npy": 2000, " q.npy": 3, " 1 2 3": -3}
    outcomes = set()
    assert result.stderr == ""
    for line in result.stdout.splitlines():
        arguments, status, verify_output, message = line.split("|")
        item_count = 49 + (item_count_changes.get(arguments, 0) if status == "0" else 0)
        assert verify_output == f"OK: disk/v is valid, and holds {item_count} items.", line
        assert status == "0" or "No space left" in message or "disk is full" in message, line
        outcomes.add((arguments, status))
    assert len(outcomes) == 12
