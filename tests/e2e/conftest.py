import subprocess

import numpy as np
import pytest
from support import BUILD_DIRECTORY, draw_scene, has_plugin, run_vidx


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("VIDX_LLM_KEY", raising=False)
    monkeypatch.delenv("VIDX_TOKEN", raising=False)


@pytest.fixture
def base_vectors():
    """Saves 50 vectors as base.npy and the first 3 as q.npy, and returns all 50."""
    vectors = np.random.default_rng(0).integers(0, 200, (50, 5)).astype(np.float32)
    np.save("base.npy", vectors)
    np.save("q.npy", vectors[:3])
    return vectors


@pytest.fixture
def indexed_vectors(base_vectors):
    """Adds base.npy to the flat index v, and returns its vectors."""
    run_vidx("add v base.npy -b flat")
    return base_vectors


@pytest.fixture
def photos():
    """Saves two overlapping photos of each of three scenes under photos/."""
    if not has_plugin("extract-orb"):
        pytest.skip("built without photo support")
    for seed, name in enumerate("abc"):
        draw_scene(seed, 0, f"photos/{name}/1.jpg")
        draw_scene(seed, 60, f"photos/{name}/2.JPG")


@pytest.fixture(scope="session")
def install_prefix(tmp_path_factory):
    """Returns an installation's prefix, which differs from the configured one."""
    destination = tmp_path_factory.mktemp("installed")
    subprocess.run(
        ["meson", "install", "-C", BUILD_DIRECTORY, "--no-rebuild", "--destdir", destination],
        check=True,
    )
    return next(destination.rglob("bin/vidx")).parents[1]
