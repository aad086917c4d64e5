import runpy
from pathlib import Path

import numpy as np

from multibox import Detector
from multibox.backends.verify import probe
from multibox.model.weights import locate

bundle = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "bundle.py"))["bundle"]


def test_a_bundled_graph_has_the_scores_of_its_weights_file(monkeypatch, tmp_path):
    source = locate.ASSETS / "lite.safetensors"
    monkeypatch.setattr(locate, "ASSETS", tmp_path)
    bundle(source)
    ours, by_torch = (
        Detector("lite", runtime=runtime, device="cpu").runtime.dense(probe((416, 416)))[1]
        for runtime in ("onnx", "torch")
    )
    assert (tmp_path / "lite.onnx").stat().st_size < 1.1 * source.stat().st_size
    assert by_torch.max() > 0.5
    np.testing.assert_allclose(ours, by_torch, atol=1e-4)
