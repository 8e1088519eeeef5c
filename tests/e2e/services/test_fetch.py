"""Downloading a model, from a mock of the hub."""

import hashlib
import socket
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote

import pytest
from servers import run_mock_server
from support import hash_directory, run_vidx

DIRECTORY = Path("data/vidx/models/a/b")
OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40
CONFIGS = {"config.json": b'{"model_type": "clip"}', "preprocessor_config.json": b"{}"}
GRAPH = "onnx/model.onnx"


def encode_field(number, content):
    def encode_varint(value):
        return (
            bytes([value & 127 | 128]) + encode_varint(value >> 7)
            if value > 127
            else bytes([value])
        )

    return encode_varint(number << 3 | 2) + encode_varint(len(content)) + content


def encode_graph(*locations, name=b"graph" * 100):
    """An ONNX model with an external initializer for each location."""
    entries = [
        encode_field(1, b"location") + encode_field(2, location.encode()) for location in locations
    ]
    tensors = [encode_field(5, encode_field(13, entry) + b"\x70\x01") for entry in entries]
    return encode_field(7, encode_field(2, name) + b"".join(tensors))


class Hub:
    """Serves JSON itself, and redirects to a storage server for other files."""

    def __init__(self):
        self.files = CONFIGS | {GRAPH: encode_graph()}
        self.commits = {OLD_COMMIT: self.files}
        self.references = {"main": OLD_COMMIT}
        self.hub_requests, self.storage_requests = [], []
        # Responses, or functions of the normal response, that replace the next ones.
        self.hub_faults, self.storage_faults = [], []
        self.supports_ranges = True
        self.url = self.storage_url = None

    def respond_as_hub(self, path, headers, _body):
        revision, name = map(unquote, path.split("/resolve/")[1].split("/", 1))
        self.hub_requests.append((revision, name, headers["Authorization"]))
        commit = self.references.get(revision, revision)
        if self.hub_faults:
            return self.hub_faults.pop(0)
        if commit not in self.commits:
            return 404, b"", ("X-Error-Code", "RevisionNotFound")
        content, commit_header = self.commits[commit].get(name), ("X-Repo-Commit", commit)
        if content is None:
            return 404, b"Entry not found", ("X-Error-Code", "EntryNotFound"), commit_header
        if name.endswith(".json"):
            blob_hash = hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
            return 200, content, ("ETag", f'W/"{blob_hash}"'), commit_header
        content_hash = hashlib.sha256(content).hexdigest()
        location = ("Location", f"{self.storage_url}/{content_hash}")
        return 302, b"moved", location, ("X-Linked-Etag", f'"{content_hash}"'), commit_header

    def respond_as_storage(self, path, headers, body):
        blobs = (blob for files in self.commits.values() for blob in files.values())
        content = next(blob for blob in blobs if hashlib.sha256(blob).hexdigest() == path[1:])
        assert headers["Authorization"] is None
        if body is None:
            return 200, content, ("ETag", f'"{"f" * 64}"')
        offset = int(headers.get("Range", "bytes=0-")[6:-1])
        self.storage_requests.append(offset)
        if not self.supports_ranges:
            offset = 0
        if offset >= len(content):
            return 416, b""
        response = 206 if offset else 200, content[offset:]
        fault = self.storage_faults.pop(0) if self.storage_faults else response
        return fault(*response) if callable(fault) else fault

    def fetch(self, options="", status=0, **variables):
        return run_vidx(
            f"fetch a/b {options}", status, env={"HF_ENDPOINT": f"{self.url}/"} | variables
        ).stderr


@pytest.fixture
def hub(monkeypatch):
    for name in "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    mock = Hub()
    with ExitStack() as stack:
        mock.url = stack.enter_context(run_mock_server(mock.respond_as_hub))
        mock.storage_url = stack.enter_context(run_mock_server(mock.respond_as_storage))
        yield mock


def read_installed_files():
    names = [name for name in hash_directory(DIRECTORY) if not name.startswith(".")]
    return {name: (DIRECTORY / name).read_bytes() for name in names}


def truncate(status, content):
    return status, content[:100], ("Content-Length", len(content))


def corrupt(status, content):
    return status, content[:-1] + b"?"


@pytest.mark.parametrize(
    ("expected_names", "other_names"),
    [
        ("tokenizer.json onnx/text_model.onnx onnx/vision_model.onnx", "onnx/model.onnx"),
        ("tokenizer.json text_model.onnx vision_model.onnx", "model.onnx"),
        ("tokenizer.json model.onnx", "onnx/vision_model.onnx"),
        ("onnx/model.onnx", "model.onnx"),
        ("model.onnx", ""),
        ("vision_model.onnx", ""),
    ],
)
def test_each_layout_is_fetched_from_one_commit(hub, expected_names, other_names):
    del hub.files[GRAPH]
    hub.files["processor_config.json"] = hub.files.pop("preprocessor_config.json")
    hub.files |= {name: encode_graph(name=name.encode()) for name in expected_names.split()}
    expected_files = dict(hub.files)
    hub.files |= {name: encode_graph() for name in other_names.split()}
    assert OLD_COMMIT in hub.fetch()
    assert read_installed_files() == expected_files
    first_revision, *later_revisions = (revision for revision, _, _ in hub.hub_requests)
    assert (first_revision, set(later_revisions)) == ("main", {OLD_COMMIT})
    assert not (DIRECTORY / ".partial").exists()


def test_external_weights_are_fetched(hub):
    hub.files[GRAPH] = encode_graph("model.onnx_data", "sub/a b#1?", "./model.onnx_data")
    hub.files["onnx/model.onnx_data"] = b"first"
    assert "has no onnx/sub/a b#1?" in hub.fetch(status=1)
    assert read_installed_files() == {}
    hub.files["onnx/sub/a b#1?"] = b"second"
    hub.fetch()
    assert read_installed_files() == hub.files


@pytest.mark.parametrize("location", ["../../../outside", "sub/../../x", "/absolute", "..", "a\0b"])
def test_a_location_outside_the_directory_is_rejected(hub, location):
    hub.files[GRAPH] = encode_graph(location)
    assert "expected a relative path" in hub.fetch(status=1)
    assert hub.hub_requests[-1][1] == GRAPH


def test_the_parsers_limits(hub):
    graph = b""
    for _ in range(200):
        graph = encode_field(1, encode_field(5, encode_field(6, graph)))
    hub.files[GRAPH] = encode_field(7, graph)
    assert "nested more than 100 deep" in hub.fetch(status=1)
    hub.files[GRAPH] = encode_graph(*map(str, range(16385)))
    assert "more than 16384 files" in hub.fetch(status=1)


@pytest.mark.parametrize(
    ("faults", "supports_ranges", "expected_offsets"),
    [
        ([truncate, truncate], True, [0, 100, 200]),
        ([truncate], False, [0, 100]),
        ([truncate, (503, b"busy", ("Retry-After", 0))], True, [0, 100, 100]),
        ([(502, b"bad gateway")], True, [0, 0]),
        ([corrupt], True, [0, 0]),
        ([truncate, corrupt], True, [0, 100, 0]),
    ],
)
def test_a_failed_transfer_is_resumed_or_repeated(hub, faults, supports_ranges, expected_offsets):
    hub.storage_faults, hub.supports_ranges = list(faults), supports_ranges
    hub.fetch()
    assert (read_installed_files(), hub.storage_requests) == (hub.files, expected_offsets)


@pytest.mark.parametrize(
    ("new_graph", "expected_offsets"),
    [(None, [100]), (encode_graph(name=b"x" * 600), [100, 0]), (encode_graph(name=b"x"), [100, 0])],
    ids=["same", "changed", "shorter"],
)
def test_the_next_run_resumes(hub, new_graph, expected_offsets):
    hub.storage_faults = [truncate, (403, b"expired")]
    assert "403" in hub.fetch(status=1)
    assert read_installed_files() == {}
    hub.files[GRAPH] = new_graph or hub.files[GRAPH]
    hub.storage_requests.clear()
    hub.fetch()
    assert (read_installed_files(), hub.storage_requests) == (hub.files, expected_offsets)


def test_a_download_that_stays_corrupt_is_an_error(hub):
    hub.storage_faults = [corrupt] * 2
    assert f"expected {hashlib.sha256(hub.files[GRAPH]).hexdigest()}" in hub.fetch(status=1)
    assert not list(DIRECTORY.rglob("*.onnx"))


@pytest.mark.parametrize(("name", "download_count"), [(GRAPH, 2), ("preprocessor_config.json", 1)])
def test_only_a_corrupt_file_is_replaced(hub, name, download_count):
    hub.fetch()
    (DIRECTORY / name).write_bytes(hub.files[name][:-1] + b"?")
    assert f"Replaced {name}" in hub.fetch()
    assert (read_installed_files(), len(hub.storage_requests)) == (hub.files, download_count)


def test_retries_follow_the_servers_delay(hub):
    past_date = ("Retry-After", "Wed, 21 Oct 2015 07:28:00 GMT")
    hub.hub_faults = [(429, b"slow down", ("Retry-After", 0)), (503, b"", past_date)]
    hub.fetch()
    assert read_installed_files() == hub.files
    for header in ("Retry-After", 3600), ("RateLimit", '"resolvers";r=0;t=3599'):
        hub.hub_faults = [(429, b"", header)]
        assert "429 (retry after 3600 s)" in hub.fetch(status=1)
    hub.hub_faults = [(429, b"", ("Retry-After", 0))] * 8
    assert "429" in hub.fetch(status=1)
    assert len(hub.hub_faults) == 1


def test_the_commit_changes_only_on_request_and_atomically(hub):
    hub.fetch()
    new_files = CONFIGS | {
        "preprocessor_config.json": b"{ }",
        "model.onnx": encode_graph(name=b"new"),
    }
    hub.commits[NEW_COMMIT] = new_files
    hub.references = {"main": NEW_COMMIT, "refs/pr/1": NEW_COMMIT}
    assert OLD_COMMIT in hub.fetch()
    hub.storage_faults = [(403, b"")]
    hub.fetch("--revision refs/pr/1", 1)
    assert read_installed_files() == hub.files
    assert NEW_COMMIT in hub.fetch("--revision refs/pr/1")
    assert read_installed_files() == new_files
    assert "revision 'v9' does not exist" in hub.fetch("--revision v9", 1)


@pytest.mark.parametrize(
    ("path", "variables"),
    [
        ("unused", {"HF_TOKEN": "secret"}),
        ("cache/huggingface/token", {}),
        ("home/token", {"HF_HOME": "home"}),
        ("home/file", {"HF_TOKEN_PATH": "~/file", "HOME": "home"}),
    ],
)
def test_the_token_is_sent_only_to_the_hub(hub, path, variables):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"\xef\xbb\xbfsecret\r\n")
    hub.fetch(**variables)
    assert {authorization for _, _, authorization in hub.hub_requests} == {"Bearer secret"}
    assert hub.storage_requests == [0]


@pytest.mark.parametrize(
    ("response", "expected_cause"),
    [
        ((401, b"", ("X-Error-Code", "GatedRepo")), "gated"),
        ((403, b"", ("X-Error-Code", "GatedRepo")), "HF_TOKEN"),
        ((404, b"", ("X-Error-Code", "RepoNotFound")), "does not exist, or is private"),
        ((401, b""), "does not exist, or is private"),
        ((403, b"", ("X-Error-Message", "Access is disabled.")), "403: Access is disabled."),
        ((404, b""), "has no config.json"),
        ((200, b"<html>Log in</html>"), "not the config"),
    ],
)
def test_the_cause_of_a_failure_is_named(hub, response, expected_cause):
    hub.hub_faults = [response]
    assert expected_cause in hub.fetch(status=1)
    assert hash_directory() == {}


def test_an_installed_model_needs_no_network(hub):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed_url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert "connect" in hub.fetch(status=1, HF_ENDPOINT=closed_url)
        hub.fetch()
        assert "unverified" in hub.fetch(HF_ENDPOINT=closed_url)
    assert read_installed_files() == hub.files


def test_a_static_mirror_of_the_default_model():
    files = CONFIGS | {GRAPH: encode_graph()}

    def respond(path, _headers, body):
        name = path.removeprefix("/Xenova/clip-vit-base-patch32/resolve/main/")
        return (501, b"") if body is None else (200, files[name]) if name in files else (404, b"")

    installed_graph = Path("data/vidx/models/Xenova/clip-vit-base-patch32", GRAPH)
    with run_mock_server(respond) as url:
        for _ in range(2):
            run_vidx("fetch", env={"HF_ENDPOINT": url})
            assert installed_graph.read_bytes() == files[GRAPH]
            installed_graph.write_bytes(b"corrupt")


def test_invalid_arguments(hub):
    for name in ("a", "a/..", "../b", "a/b/c", "a/b?c"):
        assert "OWNER/NAME" in run_vidx(f"fetch {name}", 2, env={"HF_ENDPOINT": hub.url}).stderr
    assert "expected a branch" in hub.fetch("--revision ..", 2)
    assert "HF_TOKEN contains white space" in hub.fetch(status=2, HF_TOKEN="a\r\nX: b")
