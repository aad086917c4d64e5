"""A bundled model whose backbone is downloaded, here a tiny one from a server on loopback."""

import hashlib
import pickle
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from helpers import tiny_base
from huggingface_hub import constants
from safetensors.torch import load_file, save
from web_server import Handler

import multibox
from multibox import Detector, MultiboxError
from multibox.backends.onnx.export import to_onnx
from multibox.backends.onnx.session import open_session
from multibox.backends.verify import probe
from multibox.model import designs
from multibox.model.files import describe, load_model, save_model
from multibox.model.weights import downloads, locate

bundle = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "bundle.py"))["bundle"]


@pytest.fixture
def hub(serve, monkeypatch, tmp_path):
    network = tiny_base()
    content = save(network.features.backbone.state_dict())
    hub = SimpleNamespace(network=network, content=content, requests=[])
    hub.cached = tmp_path / "cache" / "backbones" / "test_vit.safetensors"
    known = downloads.Download("a" * 40, hashlib.sha256(content).hexdigest())

    def answer(handler):
        hub.requests.append((handler.command, handler.path, handler.headers))
        headers = {"ETag": known.sha256, "X_Repo_Commit": known.revision}
        handler.reply(hub.content or b"", 200 if hub.content else 403, **headers)

    monkeypatch.setattr(Handler, "do_HEAD", Handler.do_GET, raising=False)
    monkeypatch.setitem(downloads.DOWNLOADS, "test_vit", known)
    monkeypatch.setitem(designs.DESIGNS, "base", network.spec)
    monkeypatch.setattr(locate, "ASSETS", tmp_path / "assets")
    monkeypatch.setattr(locate, "BUNDLED", ("base",))
    monkeypatch.setenv("MULTIBOX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_TOKEN", "mine")
    # huggingface_hub reads its other variables once, as it is imported.
    address = serve(answer)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    return hub


def test_the_backbone_is_fetched_once_with_the_token_and_restored_if_damaged(hub):
    assert downloads.backbone_file("test_vit") == downloads.backbone_file("test_vit") == hub.cached
    hub.cached.write_bytes(hub.content[:-1] + b"?")
    assert downloads.backbone_file("test_vit").read_bytes() == hub.content
    assert list(hub.cached.parent.iterdir()) == [hub.cached]
    [(path, headers)] = [request[1:] for request in hub.requests if request[0] == "GET"]
    assert path == f"/timm/test_vit/resolve/{'a' * 40}/model.safetensors"
    assert headers["Authorization"] == "Bearer mine"
    assert "torch" not in headers["User-Agent"]  # Its telemetry would list what is installed.


def test_offline_nothing_is_asked_and_a_file_that_was_copied_in_is_used(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(MultiboxError, match="offline") as caught:
        downloads.backbone_file("test_vit")
    assert "/timm/test_vit/resolve/" in str(caught.value) and str(hub.cached) in str(caught.value)
    hub.cached.parent.mkdir(parents=True)
    hub.cached.write_bytes(hub.content)
    assert downloads.backbone_file("test_vit") == hub.cached
    assert not hub.requests


@pytest.mark.parametrize(("content", "cause"), [(b"<html>Log in</html>", "SHA-256"), (None, "403")])
def test_a_failed_download_names_its_cause_and_leaves_nothing(hub, content, cause):
    hub.content = content
    with pytest.raises(MultiboxError, match=cause):
        downloads.backbone_file("test_vit")
    assert not list(hub.cached.parent.glob("*"))


def test_the_package_holds_only_the_trained_layers_and_a_users_files_hold_all(hub):
    save_model(describe(hub.network), "mine.safetensors")
    bundle("mine.safetensors")
    assert not any("backbone" in name for name in load_file(locate.ASSETS / "base.safetensors"))
    graph = onnx.load(locate.ASSETS / "base.onnx", load_external_data=False).graph
    borrowed = sum(np.prod(each.dims) for each in graph.initializer if each.external_data)
    backbone = hub.network.features.backbone
    assert borrowed > 0.95 * sum(weight.numel() for weight in backbone.parameters())
    model = load_model("base")
    torch.testing.assert_close(model.network.features.backbone.state_dict(), backbone.state_dict())

    pixels = probe((200, 120))
    inputs = {"images": pixels, "min_score": np.zeros(1, np.float32)}
    whole = open_session(to_onnx(model, calibration=pixels.tolist()), Path("whole"))
    expected = whole.run(["scores"], inputs)[0]
    detector = pickle.loads(pickle.dumps(Detector("base", size=(200, 120), score=0)))
    np.testing.assert_allclose(detector(pixels[0]).confidence[:20], expected[0, :20], rtol=1e-3)

    exported = multibox.export("base").path
    hub.cached.unlink()
    shutil.rmtree(constants.HF_HUB_CACHE)
    hub.content, hub.requests = None, []
    assert multibox.info("base").spec == hub.network.spec
    for own in (exported, "mine.safetensors"):
        assert len(Detector(own, score=0)(pixels[0]))
    assert not hub.requests
