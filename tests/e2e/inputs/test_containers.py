"""Files of several arrays (.npz, safetensors, HDF5), further element types, and extra axes."""

import io
import json
import resource
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import (
    IS_SANITIZED,
    assert_command_fails,
    get_info,
    has_plugin,
    hash_directory,
    run_and_get_column,
    run_vidx,
)

MODULES = {"npz": "zip-reader", "safetensors": "safetensors-reader", "h5": "hdf5-reader"}
CONTAINERS = pytest.mark.parametrize("suffix", MODULES)


def require_reader(suffix):
    if suffix in MODULES and not has_plugin(MODULES[suffix]):
        pytest.skip(f"built without {MODULES[suffix]}")


def write_safetensors(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def save_arrays(path, **arrays):
    require_reader(Path(path).suffix[1:])
    if path.endswith(".npz"):
        np.savez_compressed(path, **arrays)
    elif path.endswith(".h5"):
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        header, data = {"__metadata__": {"format": "[{" * 50}}, b""
        for name, array in arrays.items():
            header[name] = {
                "dtype": f"{array.dtype.kind.upper()}{8 * array.itemsize}",
                "shape": array.shape,
                "data_offsets": [len(data), len(data) + array.nbytes],
            }
            data += array.tobytes()
        write_safetensors(path, header, data)


def make_npy_header(descr, shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


def read_vectors(source, options=""):
    index = f"index-{len(list(Path().iterdir()))}"
    run_vidx(f"add {index} {source} -b flat {options}")
    run_vidx(f"get {index} {' '.join(map(str, range(int(get_info(index)['items']))))} -o out.npy")
    return np.load("out.npy").tolist()


def limit_memory():
    if not IS_SANITIZED:
        resource.setrlimit(resource.RLIMIT_DATA, (32 << 20, 32 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@CONTAINERS
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i2", "i8"])
def test_only_matrix_is_read(base_vectors, suffix, dtype):
    save_arrays(
        f"x.{suffix}", a=np.arange(50), embeddings=base_vectors.astype(dtype), z=np.ones((50, 1))
    )
    run_vidx(f"add v x.{suffix} --ids x.{suffix}:a")
    run_vidx("add expected base.npy")
    assert hash_directory("v/assets") == hash_directory("expected/assets")
    assert run_and_get_column(f"query v x.{suffix} -k 1", "id") == [str(i) for i in range(50)]


@CONTAINERS
def test_ambiguous_file_lists_its_arrays_and_a_name_selects_one(base_vectors, suffix):
    path = f"x.{suffix}"
    save_arrays(path, image=base_vectors, text=base_vectors[:7] + 1)
    assert_command_fails(
        f"add v {path}", 1, "ambiguous", "'image' (50, 5)", "'text' (7, 5)", f"{path}:NAME"
    )
    assert_command_fails(f"add v {path}:audio -b flat", 1, "no array named 'audio'", "'image'")
    assert read_vectors(f"{path}:text {path}:image") == [
        *(base_vectors[:7] + 1).tolist(),
        *base_vectors.tolist(),
    ]
    save_arrays(path, mask=np.ones((4, 5), "i8"), states=np.ones((4, 5, 6)))
    assert_command_fails(f"add v {path}", 1, "ambiguous")
    save_arrays(path, train=base_vectors, test=base_vectors[8:10])
    run_vidx(f"add v {path}")
    assert run_and_get_column(f"query v {path} -k 1", "id") == ["8", "9"]


@CONTAINERS
def test_compare_does_not_use_the_data_as_its_queries(base_vectors, suffix):
    save_arrays(f"x.{suffix}", embeddings=base_vectors)
    assert "5 held-out queries" in run_vidx(f"compare flat --data x.{suffix} --rounds 2").stdout


@CONTAINERS
def test_truncated_container_is_rejected(base_vectors, suffix):
    path = Path(f"x.{suffix}")
    save_arrays(path.name, x=base_vectors)
    path.write_bytes(path.read_bytes()[:-9])
    assert_command_fails(f"add v {path}", 1, path.name, "truncated")


@pytest.mark.parametrize("suffix", ["npy", *MODULES])
def test_axes_of_length_one_are_dropped(base_vectors, suffix):
    shapes = [(50, 1, 5), (1, 50, 5), (50, 5, 1, 1), (1, 1, 5), (5,)]
    for index, shape in enumerate(shapes):
        array = base_vectors.ravel()[: np.prod(shape)].reshape(shape)
        if suffix == "npy":
            np.save(f"{index}.npy", np.asfortranarray(array))
        else:
            save_arrays(f"{index}.{suffix}", x=array)
    paths = " ".join(f"{index}.{suffix}" for index in range(len(shapes)))
    assert read_vectors(paths) == base_vectors.tolist() * 3 + base_vectors[:1].tolist() * 2


def test_bfloat16():
    expected = np.array([[1, -2.5, 2.0**100], [0.15625, 0, -(2.0**-100)]], "f4")
    data = (expected.view("u4") >> 16).astype("u2").tobytes()
    Path("x.npy").write_bytes(make_npy_header("<V2", (2, 3)) + data)
    assert read_vectors("x.npy") == expected.tolist()
    Path("raw.npy").write_bytes(make_npy_header("|V2", (2, 3)) + data)
    assert_command_fails("add v raw.npy", 1, "|V2")
    require_reader("safetensors")
    tensor = {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}
    write_safetensors("x.safetensors", {"x": tensor}, data)
    assert read_vectors("x.safetensors") == expected.tolist()
    write_safetensors("x.safetensors", {"x": tensor | {"dtype": "F8_E4M3"}}, data)
    assert_command_fails("add v x.safetensors", 1, "F8_E4M3")


@pytest.mark.parametrize(("suffix", "dtype"), [("i8bin", "i1"), ("f16bin", "f2"), ("ibin", "i4")])
def test_bin_formats(base_vectors, suffix, dtype):
    Path(f"x.{suffix}").write_bytes(
        struct.pack("<II", 50, 5) + (base_vectors - 100).astype(dtype).tobytes()
    )
    assert read_vectors(f"x.{suffix}") == (base_vectors - 100).tolist()


def test_ibin_truth_may_end_with_distances(base_vectors):
    ids, distances = np.arange(3, dtype="i4").tobytes(), np.zeros(3, "f4").tobytes()
    Path("t.ibin").write_bytes(struct.pack("<II", 3, 1) + ids + distances)
    command_line = "compare flat --data base.npy --queries q.npy --truth t.ibin -k 1 --rounds 2"
    assert run_and_get_column(command_line, "recall") == ["1"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npz_of_many_blocks_on_several_threads(save, order):
    require_reader("npz")
    vectors = np.random.default_rng(0).integers(0, 9, (20_000, 24)).astype("f4", order=order)
    np.save("x.npy", vectors)
    save("x.npz", np.arange(20_000), vectors)
    for path in ["x.npy", "x.npz"]:
        run_vidx(f"add {path}.vidx {path} --threads 4")
    assert hash_directory("x.npz.vidx/assets") == hash_directory("x.npy.vidx/assets")
    data = bytearray(Path("x.npz").read_bytes())
    data[-5000] ^= 1
    Path("x.npz").write_bytes(data)
    assert_command_fails("add v x.npz --threads 1", 1, "x.npz", "arr_1.npy")


def test_zip64_with_more_members_than_the_search_limit(base_vectors, monkeypatch):
    require_reader("npz")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    with zipfile.ZipFile("x.npz", "w") as archive:
        for index in range(10_000):
            archive.writestr(f"{index}.npy", make_npy_header("<f4", (0,)))
        archive.write("base.npy")
    assert read_vectors("x.npz:base") == base_vectors.tolist()
    assert_command_fails("add v x.npz", 1, "more than 10000 arrays", preexec_fn=limit_memory)


def test_compressed_shards_share_one_descriptor(base_vectors):
    for index in range(50):
        save_arrays(f"{index}.npz", x=base_vectors[index : index + 1])
    run_vidx(
        f"add v {' '.join(f'{index}.npz' for index in range(50))}",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)),
    )
    assert run_and_get_column("query v q.npy -k 1", "id") == ["0", "1", "2"]
    assert_command_fails("add w 0.npz", 1, "/absent", "TMPDIR", env={"TMPDIR": "/absent"})


def test_compressed_npz_is_streamed_and_a_bomb_is_rejected():
    require_reader("npz")
    for path, level in [("large.npz", 0), ("bomb.npz", 6)]:
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive,
            archive.open("x.npy", "w") as member,
        ):
            member.write(make_npy_header("<f8", (65 << 10, 128)) + bytes(65 << 20))
    run_vidx("add v large.npz -b flat --threads 1", preexec_fn=limit_memory)
    assert get_info("v")["items"] == str(65 << 10)
    assert "compression ratio" in run_vidx("add w bomb.npz", 1, preexec_fn=limit_memory).stderr


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        (make_npy_header("<f4", (2**40, 8)), "truncated"),
        (make_npy_header("<f4", (1, 8)) + bytes(1 << 20), "too long"),
        (make_npy_header("<f4", (1,) * 40), "32 dimensions"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "limit is 65535"),
        (make_npy_header("|O", (3,)), "numpy.stack"),
    ],
    ids=range(5),
)
def test_invalid_npz_header_is_rejected_under_a_memory_limit(member, cause):
    require_reader("npz")
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", member)
    assert_command_fails("add v x.npz", 1, cause, preexec_fn=limit_memory)


def test_invalid_safetensors_header_is_rejected_under_a_memory_limit():
    require_reader("safetensors")
    tensor = {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]}
    for header, cause in [
        (b'{"x":' + b"[" * 1_000_000, "nested deeper"),
        (b'{"x":[' + b"{}," * 1_000_000 + b"1]}", "limit is 100000"),
        (b'{"x":1,"x":1}', "duplicate"),
        ({"x": tensor | {"shape": [2**62, 2**62]}}, "truncated"),
        ({"x": tensor | {"data_offsets": [2**62, 2**62 + 16]}}, "truncated"),
        ({"x": tensor | {"shape": [-2, -2]}}, "valid dtype, shape"),
        ({}, "no arrays"),
    ]:
        write_safetensors("x.safetensors", header, bytes(16))
        assert_command_fails("add v x.safetensors", 1, cause, preexec_fn=limit_memory)
    Path("x.safetensors").write_bytes(struct.pack("<Q", 2**60) + b"{}")
    assert_command_fails("add v x.safetensors", 1, "limit is 16777216", preexec_fn=limit_memory)


def test_hdf5_dataset_in_a_group_with_ids_and_names(base_vectors):
    save_arrays("x.h5", **{"run/1/features": base_vectors[:3], "keys": np.array([9, 8, 7], "u2")})
    with h5py.File("x.h5", "a") as file:
        file["titles"] = ["é", "b", "c"]
        file["alias"] = h5py.SoftLink("/run/1/features")
        file.attrs["distance"] = "normalized"
    run_vidx("add v x.h5 --ids x.h5 --names x.h5")
    assert get_info("v")["metric"] == "cosine"
    assert run_and_get_column("query v x.h5:/run/1/features -k 1", "id") == ["9", "8", "7"]
    assert run_and_get_column("query v q.npy -k 1", "name") == ["é", "b", "c"]


def test_deeply_nested_hdf5_groups_are_rejected(base_vectors):
    save_arrays("x.h5", **{"g/" * 600 + "x": base_vectors})
    assert_command_fails("add v x.h5", 1, "limit", "nested")


def save_virtual_dataset(path, sources, row_count=50):
    layout = h5py.VirtualLayout((row_count, 5), "f4")
    for index, source in enumerate(sources):
        layout[25 * index : 25 * index + 25] = h5py.VirtualSource(source, "x", (25, 5))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


def test_hdf5_virtual_dataset_needs_all_its_values(base_vectors):
    Path("data").mkdir()
    save_arrays("data/a%.h5", x=base_vectors[:25])
    save_arrays("data/b.h5", x=base_vectors[25:])
    sources = ["a%%.h5", "/moved/b.h5"]
    save_virtual_dataset("data/all.h5", sources)
    assert read_vectors("data/all.h5") == base_vectors.tolist()
    save_virtual_dataset("data/gap.h5", sources, 51)
    assert_command_fails("add v data/gap.h5", 1, "row 50", "no source")
    save_virtual_dataset("data/cycle.h5", ["cycle.h5"], 25)
    assert_command_fails("add v data/cycle.h5", 1, "levels")
    save_arrays("data/b.h5", x=base_vectors[25:40])
    assert_command_fails("add v data/all.h5", 1, "b.h5", "shape")
    save_arrays("data/b.h5", y=base_vectors[25:])
    assert_command_fails("add v data/all.h5", 1, "b.h5", "'x'")
    with h5py.File("data/b.h5", "w") as file:
        file.create_dataset("x", (25, 5), "f4", chunks=(5, 5))[:20] = 1
    assert_command_fails("add v data/all.h5", 1, "b.h5", "never written")
    Path("data/b.h5").unlink()
    assert_command_fails("add v data/all.h5", 1, "b.h5", "missing")


def test_hdf5_unlimited_virtual_dataset_needs_sources_of_equal_length(base_vectors):
    require_reader("h5")
    layout = h5py.VirtualLayout((2, 5), "f4", maxshape=(None, 5))
    unlimited = h5py.h5s.UNLIMITED
    for index in range(2):
        with h5py.File(f"{index}.h5", "w") as file:
            file.create_dataset("x", data=base_vectors[index::2], maxshape=(None, 5))
        source = h5py.VirtualSource(f"{index}.h5", "x", (1, 5), maxshape=(None, 5))
        layout[index:unlimited:2] = source[:unlimited]
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert read_vectors("all.h5") == base_vectors.tolist()
    with h5py.File("0.h5", "a") as file:
        file["x"].resize(20, axis=0)
    assert_command_fails("add v all.h5", 1, "row 40", "no source")


def test_hdf5_errors_name_their_cause(base_vectors):
    save_arrays("x.h5", x=base_vectors)
    with h5py.File("x.h5", "a"):
        assert_command_fails("add v x.h5", 1, "locked")
    with h5py.File("x.h5", "w", libver="latest") as file:
        file["x"] = base_vectors
        file.swmr_mode = True
        assert_command_fails("add v x.h5", 1, "open for writing")
    with h5py.File("x.h5", "w") as file:
        file["train"] = h5py.ExternalLink("absent.h5", "x")
    assert_command_fails("add v x.h5", 1, "absent.h5")
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=np.ones((99, 99)), compression="lzf")
    assert_command_fails("add v x.h5", 1, "lzf", env={"HDF5_PLUGIN_PRELOAD": "::"})
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=base_vectors, external=[("x.raw", 0, h5py.h5f.UNLIMITED)])
    assert read_vectors("x.h5") == base_vectors.tolist()
    Path("x.raw").write_bytes(base_vectors[:49].tobytes())
    assert_command_fails("add v x.h5", 1, "x.raw", "truncated")
    Path("x.h5").write_text("1 2 3\n" * 200)
    assert_command_fails("add v x.h5", 1, "not an HDF5 file")


def test_each_selected_array_is_a_separate_input(base_vectors):
    save_arrays("x.npz", a=base_vectors[:5], b=base_vectors[3:9])
    for name in "abab":
        run_vidx(f"add v x.npz:{name}")
    assert get_info("v")["items"] == "11"
