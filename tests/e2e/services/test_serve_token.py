"""Authentication of `vidx serve`."""

import os
import re
import socket
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from servers import require_http, serve_index
from support import assert_command_fails

pytestmark = pytest.mark.usefixtures("indexed_vectors")


def send_request(server, path, headers=None, method="GET"):
    """Sends only the credentials in `path` and `headers`."""
    with closing(server.connect()) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        response.read()
    return response


def log_in(server, headers=None):
    """Opens the printed URL, and returns the cookie's NAME=VALUE and its attributes."""
    response = send_request(server, "/?" + urlsplit(server.url).query, headers)
    assert response.status == 200
    assert response.headers["Referrer-Policy"] == "same-origin"
    cookie, *attributes = response.headers["Set-Cookie"].split("; ")
    return cookie, attributes


def test_every_request_without_the_token_gets_401():
    paths = ["/", "/gallery.js", "/api/items", "/api/thumbnail?id=0", "/api/search_by_image", "/x"]
    with serve_index("v") as server:
        token = server.token
        requests = [(path, {}, method) for path in paths for method in ("GET", "HEAD", "POST")]
        requests += [
            (f"/api/items?token={token}", {}),
            (f"/?token={token}%00", {}),
            ("/", {"Authorization": token}),
            ("/", {"Authorization": f"Basic {token}"}),
        ]
        for invalid_token in "", token[:-1], token + "0", token[:-1] + "x":
            requests += [
                (f"/?token={invalid_token}", {}),
                ("/", {"Authorization": f"Bearer {invalid_token}"}),
                ("/", {"Cookie": f"vidx_{server.port}={invalid_token}"}),
            ]
        for request in requests:
            response = send_request(server, *request)
            assert response.status == 401, request
            assert response.headers["WWW-Authenticate"].startswith("Bearer")
            assert "Set-Cookie" not in response.headers
        assert (
            send_request(server, "/api/items", {"Authorization": f"bearer {token}"}).status == 200
        )


def test_each_server_has_its_own_token_and_cookie():
    with serve_index("v") as first, serve_index("v", {"VIDX_TOKEN": ""}) as second:
        assert re.fullmatch("[0-9a-f]{48}", second.token)
        assert send_request(second, "/", first.authorization).status == 401
        (first_cookie, attributes), (second_cookie, _) = log_in(first), log_in(second)
        assert attributes == ["Path=/", "HttpOnly", "SameSite=Strict"]
        assert first.token not in first_cookie
        assert send_request(second, "/api/items", {"Cookie": first_cookie}).status == 401
        for server in first, second:
            headers = {"Cookie": f"{first_cookie}; other=1; {second_cookie}"}
            assert send_request(server, "/api/items", headers).status == 200
        assert log_in(first, {"Host": "localhost:9000"})[0].startswith("vidx_9000=")


@pytest.mark.skipif(os.geteuid() != 0, reason="creating another user's socket requires root")
def test_a_cookie_is_invalid_for_another_local_user():
    def get_status_as_nobody(headers):
        os.seteuid(65534)
        try:
            client = socket.socket()
        finally:
            os.seteuid(0)
        client.connect(("127.0.0.1", server.port))
        with closing(server.connect()) as connection:
            connection.sock = client
            connection.request("GET", "/api/items", headers=headers)
            return connection.getresponse().status

    with serve_index("v") as server:
        cookie = {"Cookie": log_in(server)[0]}
        assert send_request(server, "/api/items", cookie).status == 200
        assert get_status_as_nobody(cookie) == 401
        assert get_status_as_nobody(server.authorization) == 200


def test_the_token_comes_from_the_environment():
    token = "a+b/c=&#%41;Z"
    with serve_index("v", {"VIDX_TOKEN": token}) as server:
        assert server.token == token
        assert server.request("/api/items")[0] == 200
        cookie, _ = log_in(server)
        assert send_request(server, "/api/items", {"Cookie": cookie}).status == 200


@pytest.mark.parametrize("token", ["a b", "a\n", "é", "x" * 1025])
def test_a_token_that_a_header_cannot_hold_is_rejected(token):
    require_http("server")
    assert_command_fails("serve v --port 0", 2, "VIDX_TOKEN", env={"VIDX_TOKEN": token}, timeout=60)
