"""The JSON API of `vidx serve`."""

import io
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from PIL import Image
from servers import serve_index
from support import (
    IS_SANITIZED,
    VIDX_EXECUTABLE,
    draw_scene,
    hash_directory,
    run_and_get_column,
    run_vidx,
)

pytestmark = pytest.mark.usefixtures("photos")


@pytest.fixture
def server(photos):
    Path("ids").write_text(f"0\n1\n2\n3\n9\n{2**63 - 1}")
    run_vidx("add p photos --ids ids")
    with serve_index("p") as vidx_server:
        yield vidx_server


def test_browsing_and_searching(server):
    before = hash_directory("p/assets")
    page = server.request("/api/items?limit=5")[1]
    assert (page["total"], page["next"], page["takes_text"]) == (6, str(2**63 - 1), False)
    assert page["items"][4] == {"id": 9, "name": "c/1.jpg"}
    assert server.request(f"/api/items?from={page['next']}")[1]["next"] is None
    assert server.get_result_names(f"/api/find_similar?id={2**63 - 1}&k=1") == ["c/1.jpg"]
    assert server.get_result_names("/api/find_similar?name=a%2F1.jpg") == run_and_get_column(
        "query p --id 0", "name"
    )
    upload = Path("photos/b/1.jpg").read_bytes()
    assert server.get_result_names("/api/search_by_image?k=2", upload) == ["b/1.jpg", "b/2.JPG"]
    assert Image.open(io.BytesIO(server.request("/api/thumbnail?id=0&side=100")[1])).size == (
        100,
        75,
    )
    run_vidx("remove p 0")
    assert server.request("/api/index_info")[1]["items"] == 5
    assert hash_directory("p/assets") == before


def test_invalid_requests(server):
    draw_scene(8, path="photos/a/2.JPG")
    for path, options, status, cause in [
        ("/", {"headers": {"Host": "localhost.example"}}, 403, "Host"),
        ("/api/items", {"headers": {"Host": "127.0.0.1:80@example"}}, 403, "Host"),
        ("/api/items", {"headers": {"Origin": "http://localhost:1"}}, 403, "other sites"),
        ("/api/thumbnail?id=0", {"headers": {"Sec-Fetch-Site": "cross-site"}}, 403, "other sites"),
        ("/api/items", {"method": "DELETE"}, 405, "GET"),
        ("/api/search_by_image?path=photos/a/1.jpg", {}, 405, "POST"),
        ("/api/search_by_image?path=photos/a/1.jpg", {"body": b""}, 400, "not an image"),
        (
            "/api/search_by_image",
            {"body": b"", "headers": {"Content-Length": 2**26 + 1}},
            413,
            "64 MiB",
        ),
        (
            "/api/search_by_image",
            {"body": b"", "headers": {"Transfer-Encoding": "chunked"}},
            411,
            "Length",
        ),
        ("/api/search_by_text?text=cat", {}, 400, "cannot embed text"),
        ("/api/search_by_text?text=%ff", {}, 400, "UTF-8"),
        ("/api/find_similar?name=a/1.jpg%00x", {}, 400, "null characters"),
        ("/api/find_similar?id=0&k=999", {}, 400, "1 to 256"),
        ("/api/items?limit=-1", {}, 400, "limit"),
        ("/api/thumbnail?id=../ids", {}, 400, "id"),
        ("/api/thumbnail?id=5", {}, 404, "id 5"),
        ("/api/thumbnail?id=1", {}, 400, "has changed"),
        ("/photos/a/1.jpg", {}, 404, "no such"),
        ("/../ids", {}, 404, "no such"),
    ]:
        actual_status, body = server.request(path, **options)
        assert actual_status == status, path
        assert cause in body["error"]


def test_the_server_listens_only_on_loopback(server):
    sockets = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()
    ]
    listening = [
        fields[1]
        for fields in sockets
        if fields[3] == "0A" and fields[1].endswith(f":{server.port:04X}")
    ]
    assert listening == [f"0100007F:{server.port:04X}"]
    assert "in use" in run_vidx(f"serve p --port {server.port}", 1).stderr


def test_64_clients_during_an_add():
    run_vidx("add p photos -s extract.features=300 -s extract.max_size=300")
    for number in range(40):
        draw_scene(10 + number % 4, number, f"photos/late/{number}.jpg")
    upload = Path("photos/a/1.jpg").read_bytes()
    requests = [
        ("/api/items",),
        ("/api/thumbnail?id=1",),
        ("/api/find_similar?id=2",),
        ("/api/search_by_image", upload),
    ]

    def measure_heap_after_requests():
        statuses = clients.map(lambda i: server.request(*requests[i % 4])[0], range(256))
        assert set(statuses) == {200}
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) * 1024

    with serve_index("p") as server, ThreadPoolExecutor(64) as clients:
        sizes = [measure_heap_after_requests()]
        for pattern in ("[0-9]", "1?", "2?", "3?"):
            new_photos = Path().glob(f"photos/late/{pattern}.jpg")
            with subprocess.Popen(
                [VIDX_EXECUTABLE, "add", "p", *new_photos], stderr=subprocess.DEVNULL
            ) as add:
                sizes.append(measure_heap_after_requests())
            assert add.returncode == 0
        assert server.request("/api/items")[1]["total"] == 46
    # AddressSanitizer quarantines freed memory, and checks for leaks when the server exits.
    assert sizes[-1] < sizes[1] + (12 << 20) or IS_SANITIZED


def test_transparency_is_white_in_a_thumbnail():
    Image.new("RGBA", (40, 40)).save("clear.png")
    run_vidx("add p clear.png")
    with serve_index("p") as server:
        thumbnail = Image.open(io.BytesIO(server.request("/api/thumbnail?id=0")[1]))
    assert thumbnail.getpixel((0, 0)) == (255, 255, 255)


def start_upload(server, declared_length, sent_length):
    """Returns the connection once the server has accepted the headers."""
    connection = server.connect()
    headers = {"Content-Length": declared_length, "Expect": "100-continue"}
    connection.request("POST", "/api/search_by_image", headers=server.authorization | headers)
    assert connection.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.send(bytes(sent_length))
    return connection


def test_stalled_uploads_do_not_block_others(server):
    photo = Path("photos/b/1.jpg").read_bytes()
    with ExitStack() as stack:
        for _ in range(40):
            stack.callback(start_upload(server, 64 << 20, 1000).close)
        assert server.get_result_names("/api/search_by_image?k=1", photo) == ["b/1.jpg"]


def test_received_bytes_are_limited_and_released(server):
    """18 incomplete uploads of 63 MiB exceed 1 GiB."""
    connections = [start_upload(server, 64 << 20, 0) for _ in range(18)]
    for part_length in 63 << 20, 1 << 20:
        for connection in connections:
            connection.send(bytes(part_length))
    statuses = []
    for connection in connections:
        with closing(connection):
            statuses.append(connection.getresponse().status)
    assert set(statuses) == {400, 503}
    assert server.request("/api/search_by_image", bytes(64 << 20))[0] == 400
