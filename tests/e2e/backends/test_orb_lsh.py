"""The fixed format and limits of orb-lsh/1, tested with precomputed feature sets."""

import struct
from itertools import product

import numpy as np
from support import (
    assert_command_fails,
    assert_deterministic,
    get_asset_path,
    get_info,
    list_simd_levels,
    run_and_parse_tsv,
    run_vidx,
    save_feature_sets,
)

FINGERPRINT = "7eb67c1c7a32084b9c3d6cb0e19b00ca05738329938cb275aab700cc8eec0750"
KEYS = [0x13BC2D, 0x6B0D70, 0x7A7F83, 0x6E9312, 0x972C14, 0x294611]


def test_golden_segment_file():
    np.save("a.npy", np.zeros((0, 32), np.uint8))
    np.save("b.npy", np.tile((37 * np.arange(32) + 11) % 256, (2, 1)).astype(np.uint8))
    run_vidx("add v a.npy b.npy -b orb-lsh/1")
    header = struct.pack("<8s4I4Q", b"L3DVIDX", 1, 128, 6, 24, 12, 2, 128, 128 + 12 * 24)
    postings = [
        struct.pack("<IIQII", table, key, 1, i, 0) for table, key in enumerate(KEYS) for i in (0, 1)
    ]
    expected = header + bytes.fromhex(FINGERPRINT) + bytes(40) + b"".join(postings)
    assert get_asset_path("v", "segment_file").read_bytes() == expected
    assert get_info("v")["fingerprint"] == FINGERPRINT


def test_same_bytes_and_results_at_any_thread_count_and_simd_level():
    save_feature_sets("sets", 100, 600)
    configurations = product((1, 2, 16), list_simd_levels())
    _, results = assert_deterministic(configurations, ["sets -b orb-lsh/1"], "--all")
    assert len(results) == 1000


def test_capacity():
    save_feature_sets("sets", 4097, 4)
    assert_command_fails("add v sets -b orb-lsh/1", 1, "limit of 4096")
    for first, last in [(0, 7), (7, 4090), (4090, 4096)]:
        run_vidx("add v -b orb-lsh/1 " + " ".join(f"sets/{i:04}.npy" for i in range(first, last)))
    assert get_info("v")["segments"] == "256"
    assert_command_fails("add v sets/4096.npy", 1, "limit of 4096", "4097")
    assert run_and_parse_tsv("query v sets/0005.npy")[0]["name"] == "0005.npy"
    assert_command_fails("query v --id 0 -k 257", 2, "1 to 256")


def test_other_arrays_are_rejected():
    save_feature_sets("sets", 1)
    np.save("sets/floats.npy", np.zeros((3, 32)))
    np.save("sets/short.npy", np.zeros((3, 16), np.uint8))
    assert_command_fails("add v sets/short.npy -b orb-lsh/1", 1, "32 bytes", "16")
    run_vidx("add v sets/0000.npy -b orb-lsh/1")
    assert_command_fails("add v sets/floats.npy", 1, "floats.npy", "uint8")
    assert_command_fails("add v sets/short.npy", 1, "16", "32")
