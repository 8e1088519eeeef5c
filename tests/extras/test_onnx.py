"""extract-onnx against the `transformers` pipeline."""

import json
import random
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from export import export_model
from PIL import Image
from support import (
    BUILD_DIRECTORY,
    SOURCE_DIRECTORY,
    assert_command_fails,
    draw_scene,
    get_info,
    hash_directory,
    run_and_get_column,
    run_and_parse_tsv,
    run_vidx,
)
from transformers.image_utils import load_image

EXAMPLE_CONFIG = SOURCE_DIRECTORY / "examples/photos-by-meaning.ini"

TEXTS = [
    "A photo of a cat",
    "  It's 1,024 px!!  We'll see; O'Neil's 'Rex'\t\r\n",
    "Crème BRÛLÉE, cre\u0300me, Straße, İstanbul, ΟΔΟΣ, ǅ Ⅷ ½ Ⓐ",
    "海辺の犬 한국어 \u1112\u1161\u11ab собака كلب कुत्ता",
    "🐶👩\u200d👩\u200d👧 a\u00a0b\u2003c\u200bd\x85e\x1cf\u00ad",
    "one<|endoftext|>two!<|startoftext|>",
    "many words " * 100,
    "z" * 3000,
]


def test_token_ids_are_identical(small_clip):
    _, processor, directory = small_clip
    rng = random.Random(0)
    alphabet = [*"".join(TEXTS[:5]), *map(chr, range(1, 0x530))]
    texts = [*TEXTS, "", *("".join(rng.choices(alphabet, k=12)) for _ in range(3000))]
    texts += (SOURCE_DIRECTORY / "README.md").read_text().splitlines()
    legacy_tokenizer = json.loads((directory / "tokenizer.json").read_text())
    legacy_tokenizer["model"]["merges"] = [
        " ".join(pair) for pair in legacy_tokenizer["model"]["merges"]
    ]
    Path("older.json").write_text(json.dumps(legacy_tokenizer))
    expected = processor.tokenizer(texts, truncation=True)["input_ids"]
    for path in (directory / "tokenizer.json", "older.json"):
        output = subprocess.check_output(
            [BUILD_DIRECTORY / "tests/print-tokens", path], input="\0".join([*texts, ""]).encode()
        )
        for text, line, ids in zip(texts, output.splitlines(), expected, strict=True):
            assert list(map(int, line.split())) == ids, text


@pytest.fixture
def photos():
    view = draw_scene(0, path="photos/plain.jpg")
    view.convert("L").save("photos/gray.png")
    view.convert("P").save("photos/palette.png")
    view.resize((3001, 1700)).save("photos/large.jpg")
    view.resize((1703, 2100)).save("photos/large.png", compress_level=0)
    view.resize((31, 90)).save("photos/small.png")
    view.resize((1, 1)).save("photos/tiny.png")
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[274] = orientation
        draw_scene(orientation).resize((333, 251)).save(
            f"photos/rotated-{orientation}.jpg", exif=exif
        )
    view.putalpha(100)
    view.save("photos/alpha.png")
    return sorted(map(str, Path("photos").iterdir()))


def read_stored_vectors(index, count):
    run_vidx(f"get {index} {' '.join(map(str, range(count)))} -o stored.npy")
    return np.load("stored.npy")


def normalize_rows(vectors):
    return torch.nn.functional.normalize(vectors).detach().numpy()


@pytest.mark.parametrize("single_file", [False, True])
def test_clip_agrees_on_photos_and_text(small_clip, photos, single_file):
    model, processor, directory = small_clip
    if single_file:
        export_model(model, processor, directory := Path("single-file"), single_file=True)
    run_vidx(f"add p photos -c {EXAMPLE_CONFIG} -s extract.model={directory}")
    inputs = processor(
        text=TEXTS,
        images=list(map(load_image, photos)),
        padding=True,
        truncation=True,
        return_tensors="pt",
    )
    expected = model(**inputs)
    actual = read_stored_vectors("p", len(photos))
    assert (actual * normalize_rows(expected.image_embeds)).sum(1).min() > 0.9999
    for text, vector in zip(TEXTS, normalize_rows(expected.text_embeds), strict=True):
        rows = run_and_parse_tsv(f"query p -k 99 --text {shlex.quote(text)}")
        scores = [float(row["score"]) for row in sorted(rows, key=lambda row: int(row["id"]))]
        np.testing.assert_allclose(scores, actual @ vector, atol=1e-5)


@pytest.mark.parametrize(
    "preprocessing",
    [
        {"size": {"shortest_edge": 64}, "crop_size": {"height": 56, "width": 56}},
        {"size": {"height": 42, "width": 70}, "do_center_crop": False, "resample": 2},
    ],
)
def test_dinov2_agrees_with_its_own_preprocessing(photos, preprocessing):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=56,
        initializer_range=0.2,
    )
    model, processor = (
        transformers.Dinov2Model(config).eval(),
        transformers.BitImageProcessor(**preprocessing),
    )
    export_model(model, processor, Path("data/vidx/models/a/dino"))
    run_vidx("add p photos -s extract.kind=onnx -s extract.model=a/dino")
    expected = normalize_rows(
        model(**processor(list(map(load_image, photos)), return_tensors="pt")).pooler_output
    )
    assert (read_stored_vectors("p", len(photos)) * expected).sum(1).min() > 0.999
    assert np.median(expected @ expected.T) < 0.9  # otherwise any two vectors would agree
    assert run_and_get_column("query p photos/plain.jpg -k 1", "name") == ["plain.jpg"]
    assert_command_fails("query p --text cat", 2, "CLIP")


def test_embeddings_are_identical_for_any_batch_and_thread_count(small_clip, photos):
    Path("photos/broken.jpg").write_text("not a photo")
    options = f"-c {EXAMPLE_CONFIG} -s extract.model={small_clip[2]}"
    assert "broken.jpg" in run_vidx(f"add p photos {options} --threads 1", 5).stderr
    run_vidx(f"add q {' '.join(photos)} {options} --threads 16")
    assert (read_stored_vectors("p", len(photos)) == read_stored_vectors("q", len(photos))).all()


@pytest.mark.usefixtures("photos")
def test_model_is_identified_by_content_and_not_by_path(small_clip):
    shutil.copytree(small_clip[2], "settings/model")
    Path("settings/a.ini").write_text("[extract]\nkind = onnx\nmodel = model\n")
    assert_command_fails(f"add p photos -c {EXAMPLE_CONFIG}", 2, "vidx fetch")
    run_vidx("add p photos -c settings/a.ini")
    expected, files = run_and_parse_tsv("query p --text cat"), hash_directory("p/assets")
    Path("settings/model").rename("moved")
    assert_command_fails("query p --text cat", 2, "moved", "extract.model")
    assert run_and_parse_tsv("query p --text cat -s extract.model=moved") == expected
    run_vidx("rebuild p -s extract.model=moved")
    assert (run_and_parse_tsv("query p --text cat"), hash_directory("p/assets")) == (
        expected,
        files,
    )
    with open("moved/tokenizer.json", "a") as file:
        file.write("\n")
    for line in ("query p --text cat", "query p photos", "add p photos"):
        assert_command_fails(line, 1, "fingerprint")


@pytest.mark.usefixtures("photos")
def test_rebuild_from_local_features_to_embeddings(small_clip):
    run_vidx("add p photos")
    run_vidx(f"rebuild p -c {EXAMPLE_CONFIG} -s extract.model={small_clip[2]}")
    assert (get_info("p")["dimension"], len(run_and_parse_tsv("query p --text cat"))) == ("24", 10)
    assert_command_fails(f"query p --text {'a' * 20000}", 1, "limit")
    assert_command_fails("query p --text \udcff", 1, "UTF-8")


@pytest.mark.usefixtures("photos")
@pytest.mark.parametrize(
    ("name", "old", "new", "expected_message"),
    [
        ("config.json", b'"clip"', b'"bert"', "model_type is 'bert'"),
        ("config.json", b'"projection_dim": 24', b'"projection_dim": 25', "25 floats"),
        ("config.json", b"{", b"", "config.json:"),
        ("processor_config.json", b'"resample": 3', b'"resample": 1', "resample"),
        ("processor_config.json", b'"height": 224', b'"height": 225', "padding"),
        ("onnx/vision_model.onnx", b"Conv", b"Nope", "ONNX Runtime cannot run"),
    ],
)
def test_error_describes_an_invalid_model(small_clip, name, old, new, expected_message):
    path = Path(shutil.copytree(small_clip[2], "model"), name)
    path.write_bytes(path.read_bytes().replace(old, new))
    assert_command_fails(
        "add p photos -s extract.kind=onnx -s extract.model=model", 2, expected_message
    )
