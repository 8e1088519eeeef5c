"""Photo formats, sample types, transparency and JPEG trailers."""

import ctypes
import ctypes.util
import io
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from servers import serve_index
from support import draw_scene, execute_sql, has_plugin, run_and_parse_tsv, run_vidx

pytestmark = pytest.mark.skipif(not has_plugin("extract-orb"), reason="requires photo support")

SETTINGS = "-s extract.max_size=400"
RGB = np.asarray(draw_scene(0))
GRAY = np.asarray(draw_scene(0).convert("L"))
INK_ALPHA = np.where(GRAY < 100, 255, 0).astype(np.uint8)


def write_tiff(path, pixels, extra_tags=()):
    """Writes an uncompressed TIFF of any sample type, which Pillow cannot."""
    height, width, band_count = np.atleast_3d(pixels).shape
    tags = {
        256: width,
        257: height,
        258: 8 * pixels.itemsize,
        262: 1 if band_count < 3 else 2,
        273: 8,
        277: band_count,
        279: pixels.nbytes,
        339: {"u": 1, "i": 2, "f": 3}[pixels.dtype.kind],
        **({338: 2} if band_count in (2, 4) else {}),
        **dict(extra_tags),
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
    header = b"II*\0" + struct.pack("<I", 8 + pixels.nbytes)
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    Path(path).write_bytes(header + pixels.tobytes() + directory)


def write_netpbm(path, pixels, max_value):
    header = f"P{5 if pixels.ndim == 2 else 6} {pixels.shape[1]} {pixels.shape[0]} {max_value}\n"
    dtype = ">u2" if max_value > 255 else "u1"
    Path(path).write_bytes(header.encode() + pixels.astype(dtype).tobytes())


def convert_with_vips(source, destination):
    vips = ctypes.CDLL(ctypes.util.find_library("vips"))
    vips.vips_init(b"test")
    vips.vips_image_new_from_file.restype = ctypes.c_void_p
    image = ctypes.c_void_p(
        vips.vips_image_new_from_file(str(Path(source).resolve()).encode(), None)
    )
    assert vips.vips_image_write_to_file(image, destination.encode(), None) == 0


def encode_jpeg(mode="RGB", **options):
    buffer = io.BytesIO()
    draw_scene(0).convert(mode).save(buffer, "JPEG", **options)
    return buffer.getvalue()


def query_reference(reference, directory="photos"):
    """Returns each file's (score, evidence) against `reference`, and the reference's own."""
    run_vidx(f"add reference.vidx {reference} {SETTINGS}")
    rows = run_and_parse_tsv(f"query reference.vidx {reference} {directory}")
    results = {Path(row["query"]).name: (row["score"], int(row["evidence"])) for row in rows}
    reference_result = results.pop(Path(reference).name)
    assert reference_result[1] > 300
    assert sorted(results) == sorted(path.name for path in Path(directory).iterdir())
    return results, reference_result


def assert_same_features(reference):
    results, expected = query_reference(reference)
    assert results == dict.fromkeys(results, expected)


def assert_similar_features(reference):
    results, _ = query_reference(reference)
    assert {name: evidence for name, (_, evidence) in results.items() if evidence < 300} == {}


def make_ink(color):
    return np.dstack([np.full((*GRAY.shape, 3), color, np.uint8), INK_ALPHA])


def composite_ink(color, background):
    return Image.fromarray(np.where(INK_ALPHA[..., None], color, background).astype(np.uint8))


def read_error_messages():
    lines = run_vidx(f"add p photos {SETTINGS} --threads 4", 5).stderr.splitlines()
    return {Path(line.split()[2][:-1]).name: line for line in lines if " photos/" in line}


@pytest.fixture(autouse=True)
def photo_directory(tmp_path):
    (tmp_path / "photos").mkdir()


def test_standard_ranges_give_the_features_of_the_8_bit_image():
    Image.fromarray(GRAY).save("reference.png")
    gray_uint16 = GRAY.astype(np.uint16)
    Image.fromarray(gray_uint16 * 16).save("photos/12-bit.png")
    Image.fromarray(gray_uint16 * 257).save("photos/16-bit.png")
    write_netpbm("photos/10-bit.pgm", np.round(GRAY / 255 * 1023), 1023)
    write_netpbm("photos/12-bit.ppm", np.dstack([gray_uint16 * 16] * 3), 4095)
    write_tiff("photos/int32.tif", GRAY.astype(np.int32))
    write_tiff("photos/float32.tif", GRAY.astype(np.float32) / 255)
    write_tiff("photos/float-rgb.tif", np.dstack([GRAY] * 3).astype(np.float32))
    write_tiff("photos/float-rgba.tif", np.dstack([GRAY] * 3 + [GRAY * 0 + 1]).astype(np.float32))
    write_tiff("photos/12-bit-alpha.tif", np.dstack([gray_uint16 * 16, gray_uint16 * 0 + 4095]))
    assert_same_features("reference.png")


def test_other_ranges_are_stretched_without_their_outliers():
    Image.fromarray(GRAY).save("reference.png")
    rng = np.random.default_rng(0)
    thermal = GRAY.astype(np.uint16) * 3 + 29000
    kelvin = GRAY.astype(np.float32) / 20 + 290
    is_border = np.broadcast_to(np.arange(400) < 90, GRAY.shape)
    noise = rng.integers(0, 65536, GRAY.shape, np.uint16)
    variants = {
        "thermal": thermal,
        "hot-pixels": np.where(rng.random(GRAY.shape) < 0.01, noise, thermal),
        "nodata-0": np.where(is_border, 0, thermal).astype(np.uint16),
        "nodata-negative": np.where(is_border, np.float32(-3.4e38), kelvin),
        "nan": np.where(is_border, np.float32("nan"), kelvin),
        "infinity": np.where(is_border, np.float32("inf"), kelvin),
        "int8": (GRAY.astype(np.int16) - 128).astype(np.int8),
        "int16": (GRAY.astype(np.int16) - 128) * 256,
        "uint32": GRAY.astype(np.uint32) + 1_000_000,
        "z-scores": np.dstack([(GRAY - 128.0) / 50] * 3).astype(np.float32),
        "band-offsets": np.dstack([thermal - 20000, thermal, thermal + 20000]),
        "masked": np.dstack([np.where(is_border, noise, thermal), ~is_border * 65535]).astype("u2"),
    }
    for name, pixels in variants.items():
        write_tiff(f"photos/{name}.tif", pixels)
    write_netpbm("photos/4-bit.pgm", GRAY // 16, 15)
    assert_similar_features("reference.png")


def test_a_dim_16_bit_photo_is_not_stretched():
    dim = GRAY // 5 + 40
    Image.fromarray(dim).save("reference.png")
    Image.fromarray(dim.astype(np.uint16) * 257).save("photos/16-bit.png")
    write_tiff("photos/float.tif", dim.astype(np.float32))
    assert_same_features("reference.png")


@pytest.mark.parametrize(
    ("color", "background"),
    [((0, 0, 0), 255), ((0, 0, 128), 255), ((200, 0, 0), 0), ((255, 255, 255), 0)],
)
def test_ink_on_a_transparent_background(color, background):
    composite_ink(color, background).save("reference.png")
    ink = Image.fromarray(make_ink(color))
    ink.save("photos/rgba.png")
    ink.save("photos/lossless.webp", lossless=True)
    ink.quantize().save("photos/palette.png")
    write_tiff("photos/16-bit.tif", make_ink(color).astype(np.uint16) * 257)
    assert_similar_features("reference.png")


def test_unused_alpha_is_ignored():
    draw_scene(0, path="reference.png")
    for alpha in (0, 1, 255):
        Image.fromarray(np.dstack([RGB, np.full_like(GRAY, alpha)])).save(f"photos/{alpha}.png")
    assert_same_features("reference.png")


def test_thumbnails_show_the_image():
    write_tiff("photos/0.tif", GRAY.astype(np.uint16) * 3 + 29000)
    Image.fromarray(make_ink(255)).save("photos/1.png")
    Image.fromarray(make_ink(0)).save("photos/2.png")
    draw_scene(0).save("photos/3.bmp")
    run_vidx(f"add p photos {SETTINGS}")
    with serve_index("p") as server:
        for item_id, expected in enumerate([GRAY, INK_ALPHA, ~INK_ALPHA, GRAY]):
            status, body = server.request(f"/api/thumbnail?id={item_id}")
            assert status == 200
            thumbnail = Image.open(io.BytesIO(body)).convert("L")
            resized = np.asarray(Image.fromarray(expected).resize(thumbnail.size), float)
            assert np.abs(np.asarray(thumbnail) - resized).mean() < 15


def test_formats_are_found_in_a_directory():
    image = draw_scene(0, path="reference.png")
    for suffix in ("jfif", "JPE", "jps"):
        image.save(f"photos/jpeg.{suffix}", "JPEG", quality=95)
    image.save("photos/stereo.MPO", save_all=True, append_images=[draw_scene(1)], quality=95)
    image.save("photos/rgb.bmp")
    image.convert("L").save("photos/gray.dib", "BMP")
    for suffix in ("jxl", "jp2", "j2k", "hdr", "pfm"):
        convert_with_vips("reference.png", f"photos/converted.{suffix}")
    convert_with_vips("reference.png", "converted.avif[effort=0,Q=90]")
    Path("converted.avif").rename("photos/camera.HIF")
    assert_similar_features("reference.png")
    run_vidx(f"add p photos {SETTINGS}")
    assert len(execute_sql("p", "SELECT name FROM labels")) == 12


def test_documents_are_rejected_whatever_their_suffix():
    draw_scene(0, path="other.png")
    link = Path("other.png").resolve()
    documents = {
        "svg.bmp": f"<svg xmlns='http://www.w3.org/2000/svg'><image href='{link}'/></svg>",
        "mvg.bmp": f"push graphic-context\nviewbox 0 0 400 300\nimage over 0,0 0,0 '{link}'\n",
        "pdf.jxl": "%PDF-1.4\n" + " " * 100,
        "text.bmp": "BMW service notes, " * 10,
    }
    for name, content in documents.items():
        Path("photos", name).write_text(content)
    draw_scene(0, path="photos/valid.png")
    messages = read_error_messages()
    assert sorted(messages) == sorted(documents)
    assert all("not an image in a supported format" in line for line in messages.values())


def test_errors_give_each_files_own_reason():
    draw_scene(0, path="photos/valid.bmp")
    bitmap = Path("photos/valid.bmp").read_bytes()
    expected = {"huge.bmp": "limit is 1000 megapixels", "raw.tif": "camera RAW"}
    Path("photos/huge.bmp").write_bytes(
        bitmap[:18] + struct.pack("<ii", 50000, -50000) + bitmap[26:]
    )
    write_tiff("photos/raw.tif", GRAY, {254: 1, 330: 8})
    draw_scene(0, path="small.png")
    convert_with_vips("small.png", "small.avif[effort=0]")
    Path("photos/wide.avif").write_bytes(
        Path("small.avif")
        .read_bytes()
        .replace(struct.pack(">II", 400, 300), struct.pack(">II", 17000, 300))
    )
    expected["wide.avif"] = "exceeds the maximum"
    for number in range(8):
        write_tiff(f"photos/{number}.tif", GRAY, {259: 40000 + number})
        Path(f"photos/{number}.bmp").write_bytes(bitmap[:9000])
        expected |= {f"{number}.tif": f"scheme {40000 + number}", f"{number}.bmp": "magick"}
    messages = read_error_messages()
    assert sorted(messages) == sorted(expected)
    assert [line for name, line in messages.items() if expected[name] not in line] == []


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_its_pixels_but_not_its_trailer(mode, progressive):
    jpeg = encode_jpeg(mode, progressive=progressive)
    Path("reference.jpg").write_bytes(jpeg)
    trailers = [b"", b"\xff", bytes(100), b"\xff\xd9 appended video"]
    if mode == "RGB":
        trailers += [b"\xff\xd8\xff\xe0", b"\xff\xfe\x10\x00 truncated comment"]
    for number, trailer in enumerate(trailers):
        Path(f"photos/{number}.jpg").write_bytes(jpeg[:-2] + trailer)
    assert_same_features("reference.jpg")
    lengths = [
        len(jpeg) - 5,
        len(jpeg) // 2,
        jpeg.rindex(b"\xff\xc4" if progressive else b"\xff\x00"),
    ]
    for length in lengths:
        Path(f"photos/truncated-{length}.jpg").write_bytes(jpeg[:length])
    messages = read_error_messages()
    assert sorted(messages) == sorted(f"truncated-{length}.jpg" for length in lengths)
    assert all("Premature end" in line for line in messages.values())
