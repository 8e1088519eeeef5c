"""Which requests of `ask` and `fetch` use a proxy. The proxy is a mock that forwards nothing."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from servers import run_mock_server
from support import run_vidx

MODEL_CONFIG = b'{"model_type": "clip"}'
TOOL_CALL = {"function": {"name": "index_info", "arguments": "{}"}}
CHAT_RESPONSE = json.dumps({"choices": [{"message": {"tool_calls": [TOOL_CALL]}}]}).encode()


@pytest.fixture(params=["http_proxy", "ALL_PROXY"])
def proxied_urls(request, monkeypatch):
    """The proxy redirects to the URL after /via/, and otherwise returns a model config."""
    urls = []

    def respond(url, _headers, _body):
        urls.append(url)
        _, _, target = url.partition("/via/")
        return (302, b"moved", ("Location", f"http://{target}")) if target else (200, MODEL_CONFIG)

    for name in "no_proxy", "NO_PROXY", "http_proxy", "all_proxy":
        monkeypatch.delenv(name, raising=False)
    with run_mock_server(respond) as proxy_url:
        monkeypatch.setenv(request.param, proxy_url)
        yield urls


@pytest.mark.usefixtures("indexed_vectors")
@pytest.mark.parametrize(
    ("address", "hosts"),
    [
        ("127.0.0.1", "localhost LocalHost. llm.localhost 127.0.0.1 127.0.0.1. 0.0.0.0"),
        ("127.0.0.1", "127.1 2130706433 0x7f.0.0.1 0177.0.0.1 user@localhost"),
        ("127.3.2.1", "127.3.2.1"),
        ("::1", "[::1] [0:0:0:0:0:0:0:1] [::]"),
        ("::ffff:127.0.0.2", "[::ffff:127.0.0.2] [::ffff:7f00:2]"),
    ],
)
def test_a_loopback_chat_endpoint_bypasses_the_proxy(proxied_urls, address, hosts):
    if ":" in address and not Path("/proc/net/if_inet6").exists():
        pytest.skip("IPv6 is disabled")
    authorizations = []

    def respond(_path, headers, _body):
        authorizations.append(headers["Authorization"])
        return 200, CHAT_RESPONSE

    with run_mock_server(respond, address) as url:
        for host in hosts.split():
            endpoint = f"http://{host}:{urlsplit(url).port}/v1"
            run_vidx(f"ask v size -s llm.url={endpoint}", env={"VIDX_LLM_KEY": "secret"})
    assert proxied_urls == []
    assert authorizations == ["Bearer secret"] * len(hosts.split())


@pytest.mark.parametrize("host", ["hub.invalid", "localhost.invalid", "127.0.0.1.invalid"])
def test_other_hosts_use_the_proxy(proxied_urls, host):
    run_vidx("fetch a/b", env={"HF_ENDPOINT": f"http://{host}"})
    assert proxied_urls[0] == f"http://{host}/a/b/resolve/main/config.json"


def test_the_proxy_is_selected_again_for_each_redirect(proxied_urls):
    """The chain is loopback, proxy, loopback."""

    def respond(path, headers, _body):
        if path.startswith("/store/"):
            return 200, MODEL_CONFIG
        return 307, b"moved", ("Location", f"http://cdn.invalid/via/{headers['Host']}/store{path}")

    with run_mock_server(respond) as url:
        run_vidx("fetch a/b", env={"HF_ENDPOINT": url})
    assert [urlsplit(proxied_url).hostname for proxied_url in proxied_urls] == ["cdn.invalid"] * 5
    assert Path("data/vidx/models/a/b/config.json").read_bytes() == MODEL_CONFIG


def test_credentials_are_sent_only_to_their_origin():
    hub_authorizations, store_authorizations = [], []

    def respond_as_store(_path, headers, _body):
        store_authorizations.append(headers["Authorization"])
        return 200, MODEL_CONFIG

    def respond_as_hub(path, headers, _body):
        hub_authorizations.append(headers["Authorization"])
        return 302, b"", ("Location", store_url if path == "/next" else f"{hub_url}/next")

    with run_mock_server(respond_as_store) as store_url, run_mock_server(respond_as_hub) as hub_url:
        run_vidx("fetch a/b", env={"HF_ENDPOINT": hub_url.replace("//", "//a:b%40@")})
    assert (set(hub_authorizations), set(store_authorizations)) == ({"Basic YTpiQA=="}, {None})


@pytest.mark.parametrize(
    ("location", "expected_path"),
    [("/a b", "/a%20b"), ("/c%2Fd?signature=e%2B+f&g=h", "/c%2Fd?signature=e%2B+f&g=h")],
)
def test_a_redirect_is_encoded_once(location, expected_path):
    paths = set()

    def respond(path, _headers, _body):
        if "/resolve/" in path:
            return 302, b"", ("Location", location)
        paths.add(path)
        return 200, MODEL_CONFIG

    with run_mock_server(respond) as url:
        run_vidx("fetch a/b", env={"HF_ENDPOINT": url})
    assert paths == {expected_path}


@pytest.mark.usefixtures("indexed_vectors")
def test_a_chat_redirect_is_not_followed_and_a_download_loop_ends():
    paths = []

    def respond(path, _headers, _body):
        paths.append(path)
        return 307, b"", ("Location", "/again")

    with run_mock_server(respond) as url:
        assert (
            "307" in run_vidx(f"ask v size -s llm.url={url}", 1, env={"VIDX_LLM_KEY": "k"}).stderr
        )
        assert "/again" not in paths
        assert "redirects" in run_vidx("fetch a/b", 1, env={"HF_ENDPOINT": url}).stderr
    assert paths.count("/again") == 8
