"""External weights, recent IR versions and telemetry, with small models that `onnx` writes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import VIDX_EXECUTABLE, assert_command_fails, draw_scene, get_info, run_vidx

IMAGE_SIZE, DIMENSION = 32, 8
INPUT_SIZE = 3 * IMAGE_SIZE * IMAGE_SIZE
FLOAT = onnx.TensorProto.FLOAT
OPTIONS = "-s extract.kind=onnx -s extract.model="


@pytest.fixture(autouse=True)
def photos():
    for seed in range(2):
        draw_scene(seed).resize((64, 48)).save(f"{seed}.jpg")


def write_model(directory, location=None, seed=0, ir_version=10):
    """A linear model with a tensor in each position that ONNX allows. With `location`, a format
    string for the tensor's name, they are all external."""
    rng = np.random.default_rng(seed)
    Path(directory, "onnx").mkdir(parents=True)

    def make_tensor(name, values=None):
        if values is None:
            values = rng.normal(size=(INPUT_SIZE, DIMENSION)).astype(np.float32)
        tensor = numpy_helper.from_array(values, name)
        if location:
            path = Path(directory, "onnx", location.format(name))
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                onnx.external_data_helper.set_external_data(
                    tensor, location.format(name), file.tell(), len(tensor.raw_data)
                )
                file.write(tensor.raw_data)
            tensor.ClearField("raw_data")
        return tensor

    def make_branch(name):
        node = helper.make_node("Identity", [name], [f"{name}_output"])
        output = helper.make_tensor_value_info(f"{name}_output", FLOAT, None)
        return helper.make_graph([node], name, [], [output], [make_tensor(name)])

    def make_constant(name):
        return helper.make_node("Constant", [], [name], value=make_tensor(name))

    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    function = helper.make_function(
        "local", "F", [], ["inner"], [make_constant("inner")], opsets[:1]
    )
    sparse = helper.make_sparse_tensor(
        make_tensor("sparse", np.array([50, 90], np.float32)),
        make_tensor("indices", np.array([1, 700])),
        [INPUT_SIZE, DIMENSION],
    )
    branches = {"then_branch": make_branch("then"), "else_branch": make_branch("else")}
    nodes = [
        make_constant("attribute"),
        helper.make_node("F", [], ["function"], domain="local"),
        helper.make_node("If", ["condition"], ["branch"], **branches),
        helper.make_node("Sum", ["large", "sparse", "attribute", "function", "branch"], ["matrix"]),
        helper.make_node("Reshape", ["pixel_values", "shape"], ["rows"]),
        helper.make_node("MatMul", ["rows", "matrix"], ["last_hidden_state"]),
    ]
    initializers = [
        make_tensor("condition", np.array(True)),
        make_tensor("shape", np.array([-1, INPUT_SIZE])),
        make_tensor("large"),
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [
            helper.make_tensor_value_info(
                "pixel_values", FLOAT, ["batch", 3, IMAGE_SIZE, IMAGE_SIZE]
            )
        ],
        [helper.make_tensor_value_info("last_hidden_state", FLOAT, ["batch", DIMENSION])],
        initializers,
        sparse_initializer=[sparse],
    )
    model = helper.make_model(
        graph, opset_imports=opsets, functions=[function], ir_version=ir_version
    )
    Path(directory, "onnx/model.onnx").write_bytes(model.SerializeToString())
    write_configs(directory)


def write_configs(directory):
    config = {"model_type": "dinov2", "hidden_size": DIMENSION}
    preprocessor = {"size": IMAGE_SIZE, "crop_size": IMAGE_SIZE, "do_normalize": False}
    Path(directory, "config.json").write_text(json.dumps(config))
    Path(directory, "preprocessor_config.json").write_text(json.dumps(preprocessor))


def embed_photos(directory):
    run_vidx(f"add {directory}.vidx 0.jpg 1.jpg {OPTIONS}{directory}")
    run_vidx(f"get {directory}.vidx 0 1 -o vectors.npy")
    return np.load("vectors.npy").tolist()


@pytest.mark.parametrize("location", ["model.onnx.data", "weights/{}", "./{}.bin"])
def test_external_weights_come_from_the_models_directory(location):
    write_model("internal")
    write_model("external", location)
    write_model("other", location, seed=1)
    shutil.copytree("other/onnx", ".", dirs_exist_ok=True)
    assert embed_photos("external") == embed_photos("internal") != embed_photos("other")


def test_weights_may_be_symbolic_links_as_in_the_hubs_cache():
    write_model("model", "data")
    expected_vectors = embed_photos("model")
    shutil.copytree(Path("model").resolve(), "snapshot", copy_function=os.symlink)
    assert embed_photos("snapshot") == expected_vectors


def test_every_external_file_is_in_the_fingerprint():
    write_model("model", "{}.bin")
    embed_photos("model")
    paths = list(Path("model/onnx").glob("*.bin"))
    assert len(paths) == 9
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        assert_command_fails("query model.vidx 0.jpg", 1, "fingerprint")
        path.rename(path.name)
        assert_command_fails("query model.vidx 0.jpg", 2, f"onnx/{path.name} is missing")
        path.write_bytes(content)


def test_a_rebuild_adopts_changed_weights():
    write_model("model", "data")
    write_model("other", "data", seed=1)
    embed_photos("model")
    shutil.copy("other/onnx/data", "model/onnx/data")
    run_vidx("rebuild model.vidx -s extract.kind=onnx")
    run_vidx("get model.vidx 0 1 -o rebuilt.npy")
    assert np.load("rebuilt.npy").tolist() == embed_photos("other")


def test_the_fingerprint_without_external_data_is_that_of_release_0_1_0():
    Path("model").mkdir()
    write_configs("model")
    # A Reshape and a Gather. The bytes are fixed, as another `onnx` might write other ones.
    graph = bytes.fromhex(
        "08083acf010a1f0a0c706978656c5f76616c7565730a01731201722207526573686170653a000a300a01720a"
        "016912116c6173745f68696464656e5f737461746522064761746865722a0b0a04617869731801a001023a00"
        "1201672a15080210073a0cffffffffffffffffff0180184201732a11080810073a0800010203040506074201"
        "695a270a0c706978656c5f76616c75657312170a15080112110a031201620a0208030a0208200a0208206224"
        "0a116c6173745f68696464656e5f7374617465120f0a0d080112090a031201620a02080842040a001011"
    )
    Path("model/model.onnx").write_bytes(graph)
    embed_photos("model")
    assert get_info("model.vidx")["extractor_fingerprint"] == (
        "60fa8f0bf3e12045a6705508dca2993930bf07c055c8539ae5292b9b22236a88"
    )


def test_error_describes_invalid_external_data():
    write_model("parent", "../data")
    write_model("absolute", str(Path("data").resolve()))
    write_model("truncated", "data")
    os.truncate("truncated/onnx/data", 1000)
    write_model("oversized")
    os.truncate("oversized/onnx/model.onnx", 2**31)
    for directory, expected_message in [
        ("parent", "location is '../data', expected a relative path"),
        ("absolute", "expected a relative path"),
        ("truncated", "onnx/data has 1000 bytes"),
        ("oversized", "2147483648 bytes, expected at most 2147483647"),
    ]:
        assert expected_message in run_vidx(f"add p 0.jpg {OPTIONS}{directory}", 2).stderr
    Path("oversized/onnx/model.onnx").unlink()


@pytest.mark.parametrize("ir_version", [11, 13])
def test_recent_ir_versions(ir_version):
    write_model("old")
    write_model("recent", ir_version=ir_version)
    assert embed_photos("recent") == embed_photos("old")


PYTHON_PROGRAM = """
import vidx
with vidx.open("model.vidx") as index:
    index.search(["0.jpg"])
"""


@pytest.mark.parametrize("variables", [{}, {"ORT_DISABLE_TELEMETRY": "0"}])
@pytest.mark.parametrize(
    "command",
    [[VIDX_EXECUTABLE, "query", "model.vidx", "0.jpg"], [sys.executable, "-c", PYTHON_PROGRAM]],
)
def test_telemetry_is_never_initialized(command, variables):
    """Initialization would store a device id and an event queue under HOME. The environment is
    minimal, as ONNX Runtime also disables telemetry when it detects CI."""
    isolation = [shutil.which("unshare"), "--map-root-user", "--net"]
    if subprocess.run([*isolation, "true"], check=False).returncode:
        pytest.skip("needs a network namespace, so that a failure uploads nothing")
    write_model("model")
    embed_photos("model")
    Path("home").mkdir()
    environment = {"HOME": str(Path("home").resolve()), "PYTHONPATH": os.environ["PYTHONPATH"]}
    subprocess.run([*isolation, *command], env=environment | variables, check=True)
    assert list(Path("home").rglob("*")) == []
