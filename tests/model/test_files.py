import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import snapshot, write
from safetensors.torch import save_file

from multibox import Detector, info
from multibox.core.locate import ASSETS, SAMPLE_PHOTO
from multibox.model.files import load_model, save_model


def test_a_model_survives_its_file():
    model = load_model("lite")
    save_model(model, "copy.safetensors")
    again = load_model("copy.safetensors")
    assert again.manifest == model.manifest == info("copy.safetensors")
    torch.testing.assert_close(
        again.network.state_dict(), model.network.state_dict(), atol=0, rtol=0
    )


def test_the_bundled_files_are_small_and_hold_one_model():
    assert sum(file.stat().st_size for file in ASSETS.glob("lite.*")) <= 12e6
    assert info("lite") == info(ASSETS / "lite.onnx")
    a, b = (Detector(runtime=name, device="cpu")(SAMPLE_PHOTO) for name in ("onnx", "torch"))
    assert a.class_name[0] == b.class_name[0] == "person"
    np.testing.assert_allclose(a.xyxy[0], b.xyxy[0], atol=2)


def test_a_manifest_of_format_1_still_opens():
    """The text is frozen: a later release must read it, whatever it writes itself."""
    text = (Path(__file__).parent / "manifest-format-1.json").read_text()
    save_file({}, "old.safetensors", {"multibox": text})
    manifest = info("old.safetensors")
    assert (manifest.default_boxes, manifest.spec.classes[14]) == (2125, "person")
    assert manifest.training.train_pictures == 4811


def bad_files():
    weights = (ASSETS / "lite.safetensors").read_bytes()
    write("half.safetensors", weights[: len(weights) // 2])
    write("half.onnx", (ASSETS / "lite.onnx").read_bytes()[:100_000])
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


@pytest.mark.parametrize("name", ["base", "ssd300", "ssd512", "ssd300-pool6"])
def test_a_name_without_weights_never_detects(cli, name):
    code, _, err = cli("detect", "-m", name)
    assert code == 1
    assert f"multibox train DATA -m {name}" in err


def test_info(cli):
    facts = json.loads(cli("info", "ssd300", "--json").out)
    assert (len(facts["classes"]), facts["default_boxes"], facts["parameters"]) == (
        20,
        8732,
        26_285_486,
    )
    assert "voc2007" in cli("info", "lite").out
