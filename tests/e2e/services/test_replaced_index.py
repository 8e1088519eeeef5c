"""`serve` and `mcp` follow an index that is deleted or replaced while they run."""

import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from servers import serve_index
from support import VIDX_EXECUTABLE, get_info, require_json, run_vidx


def create_text_index(index, item_count):
    Path(f"{index}-texts").mkdir(exist_ok=True)
    for number in range(item_count):
        Path(f"{index}-texts/{number}.txt").write_text("abcdefgh"[number:])
    run_vidx(f"add {index} {index}-texts -s extract.kind=letters")


def replace_symlink(link, target):
    os.symlink(target, "temporary-link")
    os.replace("temporary-link", link)


@contextmanager
def start_http_server(index):
    """Yields a function that returns the item count, or the error message."""

    def get_item_count():
        status, body = server.request("/api/index_info")
        return body["items"] if status == 200 else body["error"]

    with serve_index(index) as server:
        yield get_item_count


@contextmanager
def start_mcp_server(index):
    """Yields the same function as start_http_server."""

    def get_item_count():
        request = {"id": 1, "method": "tools/call", "params": {"name": "index_info"}}
        print(json.dumps(request), file=process.stdin, flush=True)
        result = json.loads(process.stdout.readline())["result"]
        text = result["content"][0]["text"]
        return text if result["isError"] else json.loads(text)["items"]

    require_json()
    with subprocess.Popen(
        [VIDX_EXECUTABLE, "mcp", index], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield get_item_count
    assert process.returncode == 0


@pytest.mark.parametrize("start_server", [start_http_server, start_mcp_server])
def test_the_next_request_uses_the_new_index(start_server):
    create_text_index("first", 1)
    os.symlink("first", "current")
    with start_server("current") as get_item_count:
        assert get_item_count() == 1
        shutil.rmtree("first")
        create_text_index("first", 2)
        assert get_item_count() == 2

        create_text_index("second", 3)
        os.rename("first", "old")
        os.rename("second", "first")
        assert get_item_count() == 3

        replace_symlink("current", "old")
        assert get_item_count() == 2
        os.rename("old", "renamed")
        replace_symlink("current", "renamed")
        assert get_item_count() == 2
        run_vidx("remove renamed 0")
        assert get_item_count() == 1

        shutil.rmtree("renamed")
        assert get_item_count() == "there is no index at current"
        create_text_index("renamed", 4)
        assert get_item_count() == 4


@pytest.mark.usefixtures("indexed_vectors")
def test_closing_the_old_index_keeps_the_wal_of_the_new_one():
    create_text_index("new", 3)
    with start_http_server("v") as get_item_count:
        with start_mcp_server("new") as get_new_item_count:  # its connection keeps the WAL
            assert get_new_item_count() == 3
            run_vidx("remove new 0")
            assert Path("new/catalog.db-wal").stat().st_size > 0
            os.rename("v", "old")
            os.rename("new", "v")
        assert get_item_count() == 2
    assert get_info("v")["items"] == "2"


@pytest.mark.usefixtures("indexed_vectors")
def test_text_search_follows_the_index():
    create_text_index("texts", 1)
    os.symlink("v", "current")
    with serve_index("current") as server:
        for target, expected in ("v", False), ("texts", True), ("v", False):
            replace_symlink("current", target)
            assert server.request("/api/items")[1]["takes_text"] is expected


def test_concurrent_requests_during_replacements():
    create_text_index("three", 3)
    create_text_index("five", 5)
    os.symlink("three", "current")
    is_finished = threading.Event()

    def count_results():
        return len(server.get_result_names("/api/search_by_text?text=abc"))

    def search_until_finished():
        result_counts = {count_results()}
        while not is_finished.is_set():
            result_counts.add(count_results())
        return result_counts

    with serve_index("current") as server, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(search_until_finished) for _ in range(8)]
        try:
            for target, expected in [("five", 5), ("three", 3)] * 50:
                replace_symlink("current", target)
                assert count_results() == expected
        finally:
            is_finished.set()
        assert set().union(*(client.result() for client in clients)) <= {3, 5}
