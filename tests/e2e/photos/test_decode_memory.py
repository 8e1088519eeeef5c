"""Concurrent decodes of very large photos share a memory budget."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from servers import serve_index
from support import IS_SANITIZED, VIDX_EXECUTABLE, draw_scene, get_info, has_plugin, run_vidx

pytestmark = pytest.mark.skipif(
    IS_SANITIZED or not has_plugin("extract-orb"), reason="requires photo support and plain malloc"
)

# libjpeg needs 2 bytes for each pixel. The budget allows one such decode at a time.
SIDE = 16_000
DECODE_BYTES = 2 * SIDE**2

# A direct child would inherit pytest's peak RSS.
PRINT_PEAK_RSS = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.fixture(scope="module")
def large_photo(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "large.jpg"
    image = Image.new("L", (SIDE, SIDE))
    image.paste(draw_scene(0).convert("L").resize((4000, 3000), Image.NEAREST), (6000, 6000))
    image.save(path, progressive=True)
    return path


def test_add_on_many_threads(large_photo):
    Path("photos").mkdir()
    for number in range(4):
        shutil.copy(large_photo, f"photos/{number}.jpg")
    command = [VIDX_EXECUTABLE, "add", "p", "photos", "--threads", "4"]
    peak_kib = int(subprocess.check_output([sys.executable, "-c", PRINT_PEAK_RSS, *command]))
    assert get_info("p")["items"] == "4"
    assert peak_kib * 1024 < 1.5 * DECODE_BYTES


@pytest.mark.parametrize("path", ["/api/search_by_image", "/api/thumbnail?id=0"])
def test_concurrent_requests(large_photo, path):
    run_vidx(f"add p {large_photo}")
    body = large_photo.read_bytes() if path.endswith("image") else None
    with serve_index("p") as server, ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda _: server.request(path, body), range(4)))
        process_status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert responses == [(200, responses[0][1])] * 4
    assert int(process_status.split("VmHWM:")[1].split()[0]) * 1024 < 1.5 * DECODE_BYTES


def test_a_failed_decode_releases_its_reservation(large_photo):
    Path("photos").mkdir()
    for number in range(3):
        Path(f"photos/{number}.jpg").write_bytes(large_photo.read_bytes()[:2000])
    draw_scene(0, path="photos/small.jpg")
    assert run_vidx("add p photos", 5, timeout=300).stderr.count("Premature end") == 3
