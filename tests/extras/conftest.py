"""Tests against third-party software that is too large a dependency for the main suites."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "tests/e2e"), str(ROOT / "bench")]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def small_clip(tmp_path_factory):
    """A small random CLIP model, its processor, and the directory of its ONNX export."""
    from export import create_random_clip, export_model

    tower_config = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    model, processor = create_random_clip(
        text_config=tower_config, vision_config=tower_config, projection_dim=24
    )
    directory = tmp_path_factory.mktemp("clip")
    export_model(model, processor, directory)
    return model, processor, directory
