"""vidx.hn: the layer, the data sets, FPR@95 and the commands."""

import os
import pickle
from pathlib import Path

import kornia
import numpy as np
import onnxruntime
import pytest
import torch
import vidx
from PIL import Image
from support import draw_scene, run_and_get_column, run_vidx
from vidx.hn import HierarchicalNorm, load, training
from vidx.hn.command import main
from vidx.hn.evaluation import compute_fpr95, measure_fpr95, save_for_index
from vidx.hn.mining import list_photos, mine_patches
from vidx.hn.network import Network, NetworkConfig, compute_descriptors
from vidx.hn.patches import UBC_PAIRS_FILE, Patches, read_ubc, write_ubc


@pytest.fixture
def rows():
    """The first three have a zero major part, a zero minor part, or both."""
    values = torch.randn(40, 24, generator=torch.Generator().manual_seed(0))
    values[0, :4] = values[1, 4:] = values[2] = 0
    values[3] *= 1e-30
    values[4] *= 1e30
    return values


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_layer_output_norms(rows, dtype):
    major, minor = HierarchicalNorm(4, 1 / 32)(rows.to(dtype)).square().split([4, 20], 1)
    np.testing.assert_allclose(major.sum(1), [0, 31 / 32, 0] + [31 / 32] * 37, rtol=1e-6)
    np.testing.assert_allclose(minor.sum(1), [1 / 32, 0, 0] + [1 / 32] * 37, rtol=1e-6)


def test_layer_gradients(rows):
    layer = HierarchicalNorm(4, 1 / 8)
    assert torch.autograd.gradcheck(layer, rows[5:8].double().requires_grad_())
    layer(rows.requires_grad_()).sum().backward()
    assert rows.grad.isfinite().all()


def test_layer_rejects_invalid_parameters():
    for arguments in [(0, 0.1), (4, 0), (4, 1), (24, 0.1)]:
        with pytest.raises(ValueError, match="major_dims"):
            HierarchicalNorm(*arguments)(torch.ones(1, 24))


def test_layer_agrees_with_the_backend(rows):
    settings = {"hn-exact.major_dims": 4, "hn-exact.alpha": "1/32", "hn-exact.normalize": True}
    index = vidx.create("v", "hn-exact/1", settings)
    index.add(rows.numpy())
    scores, ids = index.search(rows.numpy(), 40)
    normalized = HierarchicalNorm(4, 1 / 32)(rows).numpy()
    np.testing.assert_allclose(
        scores, np.take_along_axis(normalized @ normalized.T, ids, 1), atol=1e-6
    )
    save_for_index(normalized, NetworkConfig("tfeat", 4, 1 / 32), Path())
    run_vidx("add w descriptors.npy -c index.ini")


@pytest.mark.filterwarnings("ignore")
def test_layer_exports_to_onnx(rows):
    layer = HierarchicalNorm(4, 1 / 8).eval()
    torch.onnx.export(
        layer, (rows[5:7],), "hn.onnx", input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False
    )
    (exported,) = onnxruntime.InferenceSession("hn.onnx").run(None, {"x": rows.numpy()})
    np.testing.assert_allclose(exported, layer(rows), atol=1e-6)


def test_fpr_at_95():
    matches = np.arange(25) < 20
    distances = np.array([*range(1, 21), 0.5, 19, 19.5, 20, 30])  # 95% of matches are <= 19
    assert compute_fpr95(distances, matches) == 2 / 5
    assert compute_fpr95(np.ones(25), matches) == 1
    with pytest.raises(ValueError, match="both"):
        compute_fpr95(distances[:20], matches[:20])
    patches = Patches(None, np.arange(2000) // 2)
    assert measure_fpr95(patches.points[:, None] * 1.0, patches) == 0
    assert measure_fpr95(np.random.default_rng(0).normal(size=(2000, 3)), patches) == pytest.approx(
        0.95, abs=0.02
    )


def test_the_loss_takes_the_hardest_of_a_row_or_a_column():
    anchors, positives = (
        torch.tensor([[np.cos(a), np.sin(a)] for a in angles])
        for angles in ([0, 1, 3], [0.1, 0.8, 3.5])
    )
    angle_gaps = [(0.1, 0.8), (0.2, 0.8), (0.5, 2.2)]
    expected = [
        max(0, 1 + 2 * np.sin(positive_angle / 2) - 2 * np.sin(negative_angle / 2))
        for positive_angle, negative_angle in angle_gaps
    ]
    assert training.compute_triplet_loss(anchors, positives, 1).item() == pytest.approx(
        np.mean(expected)
    )


def test_ubc_layout_round_trip():
    Path("ubc").mkdir()
    for sheet_index in range(2):
        levels = (np.arange(256, dtype=np.uint8) // (sheet_index + 1)).reshape(16, 16)
        sheet = levels.repeat(64, 0).repeat(64, 1)
        sheet[:2, 62:64] = [[200, 100], [0, 100]]
        Image.fromarray(sheet).save(f"ubc/patches{sheet_index:04}.bmp")
    Path("ubc/info.txt").write_text("".join(f"{i // 3} 0\r\n" for i in range(300)) + "\r\n")
    Path("ubc", UBC_PAIRS_FILE).write_text("0 0 0 2 0 0 0\n299 99 0 4 1 0 0\n")
    patches = read_ubc(Path("ubc"))
    assert patches.pixels[:, 5, 5].tolist() == [*range(256), *(i // 2 for i in range(44))]
    assert (patches.pixels[0, 0, 31], patches.points[299]) == (100, 99)
    assert patches.test_pairs.tolist() == [[0, 2], [299, 4]]
    write_ubc(patches, Path("again"))
    assert (read_ubc(Path("again")).pixels == patches.pixels).all()
    Path("ubc", UBC_PAIRS_FILE).write_text("0 7 0 2 0 0 0\n")
    with pytest.raises(ValueError, match="inconsistent"):
        read_ubc(Path("ubc"))
    os.remove("ubc/patches0001.bmp")
    with pytest.raises(ValueError, match="300 patches"):
        read_ubc(Path("ubc"))


@pytest.fixture(scope="module")
def overlapping_photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    draw_scene(0).save(directory / "a.png")
    draw_scene(0, 30).rotate(25, Image.Resampling.BICUBIC).resize((480, 360)).save(
        directory / "b.JPG"
    )
    draw_scene(1).save(directory / "elsewhere.png")
    Image.new("L", (50, 50)).save(directory / "blank.png")
    return directory


def test_mined_patches_match(overlapping_photos):
    patches = mine_patches(list_photos(overlapping_photos), print)
    first, second = patches.pixels[patches.sample_matches(9999, np.random.default_rng(0))]
    correlations = [
        np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(first, second, strict=True)
    ]
    assert len(correlations) > 200
    assert (np.quantile(correlations, [0.05, 0.5]) > [0.5, 0.85]).all()
    with pytest.raises(ValueError, match="must overlap"):
        mine_patches([overlapping_photos / "a.png", overlapping_photos / "elsewhere.png"], print)


@pytest.mark.parametrize("backbone", ["TFeat", "HardNet"])
def test_train_resume_evaluate_and_add(overlapping_photos, backbone, monkeypatch, capsys):
    torch.manual_seed(0)
    original = getattr(kornia.feature, backbone)(pretrained=False)
    torch.save(
        original.state_dict(), "weights", _use_new_zipfile_serialization=backbone == "HardNet"
    )
    assert main(["mine", "patches", str(overlapping_photos)]) == 0
    options = f"patches --backbone {backbone.lower()} --weights weights"
    options += " --major-dims 8 --alpha 1/32 --steps 4 --batch 16"
    monkeypatch.setattr(training, "STEPS_PER_CHECKPOINT", 2)
    assert main(f"train uninterrupted {options}".split()) == 0

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("vidx.hn.command._print_message", interrupt)
        main(f"train resumed {options}".split())
    assert main(f"train resumed {options}".split()) == 0
    assert main(f"train resumed {options} --seed 1".split()) == 1
    assert main(["evaluate", "resumed", "patches"]) == 0
    output = capsys.readouterr()
    assert "Resuming after step 2" in output.err
    assert "different seed" in output.err
    patches, descriptors = read_ubc(Path("patches")), np.load("resumed/descriptors.npy")
    assert (descriptors == compute_descriptors(load("uninterrupted"), patches.pixels)).all()
    assert output.out == f"FPR@95: {measure_fpr95(descriptors, patches):.6f}\n"
    run_vidx("add v resumed/descriptors.npy -c resumed/index.ini")
    assert run_and_get_column("query v --id 0 -k 1", "id") == [
        str(np.argsort(-descriptors @ descriptors[0])[1])
    ]
    untrained = Network(NetworkConfig(backbone.lower(), 0, 0))
    untrained.load_backbone(Path("weights"))
    assert (
        compute_descriptors(untrained.backbone, patches.pixels)
        == compute_descriptors(original, patches.pixels)
    ).all()


def test_loading_weights_executes_no_code():
    class MaliciousPickle:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    Path("weights").write_bytes(pickle.dumps(MaliciousPickle()))
    with pytest.raises(ValueError, match="mkdir"):
        Network(NetworkConfig("tfeat", 0, 0)).load_backbone(Path("weights"))
    assert not Path("ran").exists()
