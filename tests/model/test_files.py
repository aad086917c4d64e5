import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import TINY_MODEL, snapshot, write
from msgspec.structs import replace
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from multibox import Detector, MultiboxError, info
from multibox.core.manifest import Manifest, from_metadata
from multibox.model.designs import DESIGNS
from multibox.model.files import describe, load_model, save_model
from multibox.model.frozen import without_frozen_backbone
from multibox.model.network import SSD
from multibox.model.weights.locate import ASSETS, SAMPLE_PHOTO


def test_a_model_survives_its_file():
    model = load_model("lite")
    save_model(model, "copy.safetensors")
    again = load_model("copy.safetensors")
    assert again.manifest == model.manifest == info("copy.safetensors")
    torch.testing.assert_close(
        again.network.state_dict(), model.network.state_dict(), atol=0, rtol=0
    )


def test_the_assets_leave_room_for_the_code_in_a_wheel_of_25_mb():
    assert sum(file.stat().st_size for file in ASSETS.iterdir()) < 24e6


@pytest.mark.parametrize("model", ["lite", "classic"])
def test_the_bundled_files_are_small_and_hold_one_model(model):
    assert sum(file.stat().st_size for file in ASSETS.glob(f"{model}.*")) <= 12e6
    assert info(model) == Detector(ASSETS / f"{model}.onnx").manifest
    a, b = (Detector(model, runtime=x, device="cpu")(SAMPLE_PHOTO) for x in ("onnx", "torch"))
    assert a.class_name[0] == b.class_name[0] == "person"
    np.testing.assert_allclose(a.xyxy[0], b.xyxy[0], atol=2)


def test_the_bundled_base_holds_the_trained_layers_of_its_design():
    assert sum(file.stat().st_size for file in ASSETS.glob("base.*")) < 6e6
    manifest = info("base")
    assert manifest.spec.classes == info("lite").spec.classes
    assert manifest.spec.features == DESIGNS["base"].features
    wanted, stored = (
        {name: tensor.shape for name, tensor in tensors.items()}
        for tensors in (
            without_frozen_backbone(SSD(manifest.spec)),
            load_file(ASSETS / "base.safetensors"),
        )
    )
    assert stored == wanted
    graph = onnx.load(ASSETS / "base.onnx", load_external_data=False)
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    assert from_metadata(metadata, Manifest, ASSETS) == replace(manifest, int8=True)


def test_info_agrees_with_detect_and_downloads_nothing():
    assert info(ASSETS / "base.onnx").spec == info("base").spec
    assert info("ssd300") == info("torchvision:ssd300_vgg16")
    assert info("ssd300").spec.classes == info("lite").spec.classes


def test_a_stored_threshold_of_0_is_0(cli):
    save_model(describe(load_model("lite").network, score_threshold=0.0), "all.safetensors")
    assert Detector("all.safetensors", runtime="torch").score == 0
    assert "Threshold   0" in cli("info", "all.safetensors").out


@pytest.mark.parametrize("name", ["lite", "lite-int8", "ssd300", "ssd512"])
def test_a_name_that_is_also_a_run_folder_is_refused(cli, name):
    write(f"{name}/best.safetensors", (ASSETS / "classic.safetensors").read_bytes())
    for command in (["info"], ["export"], ["detect", SAMPLE_PHOTO, "-m"]):
        code, _, err = cli(*command, name)
        assert code and f"./{name}" in err
    assert info(f"./{name}") == info(Path(name)) == info("classic")


def bad_files():
    weights = (ASSETS / "lite.safetensors").read_bytes()
    write("half.safetensors", weights[: len(weights) // 2])
    write("half.onnx", (ASSETS / "lite.onnx").read_bytes()[:100_000])
    write("garbled.onnx", (ASSETS / "lite.onnx").read_bytes().replace(b"person", b"p\xffrson"))
    write("text.pth", "hello")
    write("empty.pt", "")
    torch.save({"fc.weight": torch.zeros(2)}, "resnet.pth")
    torch.save({"L2Norm.weight": torch.zeros(512)}, "part.pth")
    save_file({"x": torch.zeros(2)}, "foreign.safetensors")
    save_file({}, "future.safetensors", {"multibox": json.dumps({"format_version": 99})})
    graph = onnx.load(ASSETS / "lite.onnx")
    save_file({}, "hollow.safetensors", {"multibox": graph.metadata_props[0].value})
    del graph.metadata_props[:]
    onnx.save(graph, "foreign.onnx")
    Path("folder").mkdir()
    return [*map(str, Path().iterdir()), "missing.onnx"]


def test_bad_model_files_get_a_line_that_names_them(cli):
    names, before = bad_files(), snapshot(".")
    for name in names:
        code, out, err = cli("detect", "-m", name)
        assert (code, out, err.count("\n")) == (1, "", 1)
        assert name in err
    assert snapshot(".") == before
    assert "Upgrade" in cli("info", "future.safetensors").err


@pytest.mark.parametrize("name", ["ssd512", "ssd300-pool6"])
def test_a_name_without_weights_never_detects(cli, name):
    code, _, err = cli("detect", "-m", name)
    assert code == 1
    assert f"multibox train DATA -m {name}" in err


def test_info(cli):
    facts = json.loads(cli("info", "ssd300", "--json").out)
    assert (len(facts["classes"]), facts["default_boxes"], facts["parameters"]) == (
        80,
        8732,
        35_641_826,  # As torchvision publishes it.
    )
    assert "voc2007" in cli("info", "lite").out


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"test_efficientnet"', '"vit_giant_patch14_224"'),
        ('"test_efficientnet"', '"convnext_xxlarge"'),
        ('"width":16', '"width":4096'),
        ('"width":16', '"width":"wide"'),
        ('"type":"pyramid"', '"type":"os"'),
        ('"red",', '"red","green",'),
        ('"score_threshold":', '"score_threshold":7,"was":'),
        ('"maps":[[12,8]', '"maps":[[9,8]'),
        ('"sizes":[', '"sizes":[16,'),
        ('"boxes_per_cell":[1,1,1,1]', '"boxes_per_cell":[1,6,1,1]'),
        ('"max_detections":300', '"max_detections":0'),
    ],
)
def test_a_file_that_misdescribes_itself_is_refused_before_it_is_built(old, new, monkeypatch):
    with safe_open(TINY_MODEL, "pt") as file:
        text = file.metadata()["multibox"]
    assert old in text
    save_file(load_file(TINY_MODEL), "bad.safetensors", {"multibox": text.replace(old, new)})
    built, register = [0], torch.nn.Module.register_parameter

    def counting(module, name, weight):
        built.append(0 if weight is None or weight.is_meta else weight.numel())
        register(module, name, weight)

    monkeypatch.setattr(torch.nn.Module, "register_parameter", counting)
    with pytest.raises(MultiboxError, match=r"bad\.safetensors"):
        load_model("bad.safetensors")
    assert sum(built) < 1e6
