"""Runs mock HTTP servers and `vidx serve`, both on loopback."""

import json
import os
import re
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from support import VIDX_EXECUTABLE, has_plugin, require_json


def require_http(role):
    require_json()
    if not has_plugin(f"http-{role}"):
        pytest.skip(f"built without the HTTP {role}")


@contextmanager
def run_mock_server(respond, address="127.0.0.1"):
    """`respond(path, headers, body)` returns a status, a body and optional (name, value) headers.

    For HEAD, `body` is None. Yields the server's URL.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_head = self.command == "HEAD"
            status, content, *extra_headers = respond(
                self.path, self.headers, None if is_head else body
            )
            with suppress(ConnectionError):
                self.send_response(status)
                for header in ({"Content-Length": len(content)} | dict(extra_headers)).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(b"" if is_head else content)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    require_http("client")
    host = f"[{address}]" if ":" in address else address
    with Server((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()


class VidxServer:
    def __init__(self, process):
        self.process = process
        banner = next(line for line in process.stderr if line.startswith("Serving"))
        self.url = re.search(r"http://\S+", banner)[0]
        self.port = urlsplit(self.url).port
        [self.token] = parse_qs(urlsplit(self.url).query)["token"]
        self.authorization = {"Authorization": f"Bearer {self.token}"}

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=60)

    def request(self, path, body=None, method=None, headers=None):
        connection = self.connect()
        method = method or ("GET" if body is None else "POST")
        connection.request(method, path, body, self.authorization | (headers or {}))
        response = connection.getresponse()
        content = response.read()
        connection.close()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(content) if is_json else content

    def get_result_names(self, path, body=None):
        status, response_body = self.request(path, body)
        assert status == 200, response_body
        return [hit["name"] for hit in response_body["results"]]


@contextmanager
def serve_index(index, env=None, **options):
    require_http("server")
    arguments = [VIDX_EXECUTABLE, "serve", index, "--port", "0"]
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, env=os.environ | (env or {}), **options
    ) as process:
        try:
            yield VidxServer(process)
        finally:
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)
