"""The page of `vidx serve`, in headless Chromium."""

import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait
from servers import run_mock_server, serve_index
from support import draw_scene, run_and_get_column, run_vidx

XSS_FILE_NAME = "<img src=x onerror=\"document.title='hacked'\">&amp;.jpg"

DROP_FILE_SCRIPT = """
const files = new DataTransfer();
files.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: files, bubbles: true}));
"""


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    for flag in (
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--window-size=1200,800",
    ):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def wait_until(browser, script):
    return WebDriverWait(browser, 60, 0.02).until(
        lambda _: browser.execute_script(f"return {script}")
    )


def wait_for_names(browser, expected_status):
    """Waits until the status line contains `expected_status`, and returns the displayed names."""
    WebDriverWait(browser, 60, 0.02).until(
        lambda _: expected_status in browser.find_element("id", "status").text
    )
    return browser.execute_script(
        "return [...document.querySelectorAll('.name')].map(x => x.textContent)"
    )


def test_browse_click_type_and_drop(small_clip, browser):
    draw_scene(0, path=f"photos/{XSS_FILE_NAME}")
    for copy_index in range(110):
        shutil.copy(f"photos/{XSS_FILE_NAME}", f"photos/copy-{copy_index}.jpg")
    for seed in range(1, 4):
        draw_scene(seed, path=f"photos/a{seed}.jpg")
    Path("ids").write_text("\n".join(str(2**63 - 114 + i) for i in range(114)))
    run_vidx(f"add p photos --ids ids -s extract.kind=onnx -s extract.model={small_clip[2]}")
    with serve_index("p") as server:
        browser.get(server.url.replace("127.0.0.1", "localhost"))
        assert wait_for_names(browser, "114 in the index")[:2] == [XSS_FILE_NAME, "a1.jpg"]
        wait_until(browser, "document.querySelector('#grid img').naturalWidth")
        browser.find_element("id", "more").click()
        wait_until(browser, "document.querySelectorAll('.name').length == 114")

        browser.execute_script("scrollTo(0, 0)")
        browser.find_element("class name", "name").click()
        assert wait_for_names(browser, XSS_FILE_NAME) == run_and_get_column(
            f"query p --id {2**63 - 114} -k 60", "name"
        )
        browser.find_element("id", "text").send_keys("<b>a cat & café</b>\n")
        assert wait_for_names(browser, "<b>a cat") == run_and_get_column(
            "query p --text '<b>a cat & café</b>' -k 60", "name"
        )
        browser.back()
        assert wait_for_names(browser, XSS_FILE_NAME)[0] == "copy-0.jpg"

        browser.execute_script(
            DROP_FILE_SCRIPT, list(Path("photos/a2.jpg").read_bytes()), "<i>.jpg"
        )
        assert wait_for_names(browser, "like <i>.jpg")[0] == "a2.jpg"
        browser.find_element("id", "file").send_keys(str(Path("photos/a3.jpg").resolve()))
        assert wait_for_names(browser, "like a3.jpg")[0] == "a3.jpg"
        assert (browser.title, browser.get_log("browser")) == ("vidx", [])
        browser.execute_script(DROP_FILE_SCRIPT, list(b"words"), "notes.txt")
        assert wait_for_names(browser, "not an image") == []


def test_opening_the_printed_url_logs_in_to_each_server(browser):
    draw_scene(0, path="photos/1.jpg")
    run_vidx("add one photos")
    draw_scene(1, path="photos/2.jpg")
    run_vidx("add two photos")
    with serve_index("one") as first, serve_index("two") as second:
        browser.get(f"http://127.0.0.1:{first.port}/")
        assert "token is missing" in browser.page_source
        for server, status in (first, "1 in the index"), (second, "2 in the index"):
            browser.get(server.url)
            wait_for_names(browser, status)
            assert browser.current_url == f"http://127.0.0.1:{server.port}/"
            assert browser.execute_script("return document.cookie") == ""
        browser.get(f"http://127.0.0.1:{first.port}/")
        assert wait_for_names(browser, "1 in the index") == ["1.jpg"]
        wait_until(browser, "document.querySelector('#grid img').naturalWidth")


def test_a_link_from_another_site_logs_in_and_other_ports_never_see_the_token(browser):
    draw_scene(0, path="photos/1.jpg")
    run_vidx("add p photos")
    received_headers = []

    def respond(_path, headers, _body):
        received_headers.append(str(headers))
        return (
            200,
            f'<a id="link" href="{server.url}">x</a>'.encode(),
            ("Content-Type", "text/html"),
        )

    with serve_index("p") as server, run_mock_server(respond) as other_url:
        browser.get(other_url.replace("127.0.0.1", "localhost"))
        browser.find_element("id", "link").click()
        assert wait_for_names(browser, "1 in the index") == ["1.jpg"]
        browser.refresh()
        assert wait_for_names(browser, "1 in the index") == ["1.jpg"]
        browser.execute_script("location = arguments[0]", other_url)
        wait_until(browser, "document.getElementById('link')")
    assert "Cookie: vidx_" in received_headers[-1]
    assert server.token not in "".join(received_headers)
