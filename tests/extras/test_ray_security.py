"""The Ray version that vidx.ray requires, and the cluster that it starts."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import ray
import vidx
from vidx.ray import Builder, Searcher
from vidx.ray.command import main

# Starts a cluster, and connects to it from a process that has another token.
INSPECT_CLUSTER = """
import json, os, pathlib, subprocess, sys
import numpy, ray, vidx, vidx.ray

numpy.save("rows.npy", numpy.eye(3))
ids = vidx.create("a").add(["rows.npy"], builder=vidx.ray.Builder())
[session] = pathlib.Path(os.environ["TMPDIR"]).rglob("session_latest")
address = ray.get_runtime_context().gcs_address
client = subprocess.run(
    [sys.executable, "-m", "vidx.ray", "add", "b", "rows.npy"],
    env=os.environ | {"RAY_ADDRESS": address, "RAY_AUTH_TOKEN": "wrong"},
    capture_output=True,
    text=True,
)
modes = [path.stat().st_mode & 0o777 for path in session.parents]
report = [len(ids), modes, client.returncode, client.stderr]
pathlib.Path("report.json").write_text(json.dumps(report))
"""


def test_an_older_ray_is_rejected(monkeypatch, capsys):
    monkeypatch.setattr(ray, "__version__", "2.60.1")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("a cluster was started"))
    index = vidx.create("a")
    index.add([[0.0], [1.0]])
    for create in Builder, lambda: Searcher(index, actors=1):
        with pytest.raises(vidx.Error, match=r"Ray 2\.60\.1 is installed, expected 2\.61 or later"):
            create()
    assert main(["pairs", "a", "-o", "pairs.txt"]) == 4
    assert "pip install 'ray>=2.61'" in capsys.readouterr().err


def test_a_started_cluster_requires_a_token_and_has_private_files():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    # pytest's own directories are too long for the paths of Ray's sockets.
    with tempfile.TemporaryDirectory() as shared_directory:
        os.chmod(shared_directory, 0o777)
        environment |= {"HOME": os.getcwd(), "TMPDIR": shared_directory}
        subprocess.run([sys.executable, "-c", INSPECT_CLUSTER], env=environment, check=True)
        remaining_sessions = list(Path(shared_directory).rglob("session_*"))
    item_count, modes, client_status, client_message = json.loads(Path("report.json").read_text())
    assert item_count == 3
    assert 0o700 in modes
    assert remaining_sessions == []
    assert client_status == 2
    assert "Ray authentication failed" in client_message
    assert Path(".ray/auth_token").stat().st_mode & 0o077 == 0
