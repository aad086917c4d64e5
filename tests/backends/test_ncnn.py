import json
import multiprocessing
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY_MODEL, python, random_boxes, shapes_picture, tiny_base
from msgspec.structs import replace

import multibox
from multibox import Detector, MultiboxError
from multibox.backends.ncnn import export as exporting
from multibox.backends.ncnn.runtime import NcnnRuntime
from multibox.backends.torch import TorchRuntime
from multibox.core.nms import kept_by_nms
from multibox.core.spec import Calibration, NMSSpec
from multibox.model.branches import BranchedSSD
from multibox.model.designs import DESIGNS
from multibox.model.features import vgg
from multibox.model.files import describe, load_model, save_model
from multibox.model.network import SSD
from multibox.model.nms import non_max_suppression

PICTURE = shapes_picture(np.random.default_rng(1))[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("ncnn") / "a model.ncnn"
    return multibox.export(TINY_MODEL, out, size=(112, 72), score={"red": 0.1}).path


def assert_same(found, expected):
    assert found.class_id.tolist() == expected.class_id.tolist() != []
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.02)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-4)


def test_ncnn_and_onnx_exports_find_the_same_at_a_chosen_size(cli, folder):
    assert cli("export", TINY_MODEL, "--size", "112x72", "--score", "red=0.1").code == 0
    ours, theirs = Detector(folder), Detector("finished.onnx")
    assert ours.manifest.spec.size == theirs.manifest.spec.size == (112, 72)
    assert ours.manifest.maps[0] == (14, 9)
    assert ours.thresholds == theirs.thresholds and ours.class_scores["red"] == 0.1
    assert_same(ours(PICTURE, score=0.02), theirs(PICTURE, score=0.02))
    assert (folder / "classes.txt").read_text() == "red\nblue\n"
    assert "112x72" in cli("info", folder).out


def test_what_it_cannot_do_is_explained(cli, folder):
    assert "only at 112x72" in cli("detect", "-m", folder, "--size", 320).err
    for arguments in (["export", folder], ["detect", "-m", folder, "--runtime", "torch"]):
        code, _, err = cli(*arguments)
        assert code == 1 and "only in its own runtime" in err


def test_detect_runs_it_without_torch(folder):
    PICTURE.save("one.png")
    program = "import sys; sys.modules['torch'] = None; from multibox.cli.main import main; main()"
    done = python("-c", program, "detect", "one.png", "-m", folder, "--json", "--score", 0.05)
    expected = Detector(folder, score=0.05)(PICTURE).to_records()
    assert json.loads(done.stdout)["detections"] == expected != []


def test_it_survives_pickling_and_forking(folder):
    detector = Detector(folder, score=0.05, threads=2)
    expected = detector(PICTURE)
    assert_same(pickle.loads(pickle.dumps(detector))(PICTURE), expected)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(detector(PICTURE), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def narrow_vgg(monkeypatch):
    """The paper's layers, with few enough filters to convert in a second."""
    convolution, norm = torch.nn.Conv2d, vgg.L2Norm

    class Narrow(convolution):
        def __init__(self, inputs, outputs, *rest, **options):
            inputs, outputs = (n if n % 64 else n // 32 for n in (inputs, outputs))
            super().__init__(inputs, outputs, *rest, **options)

    with monkeypatch.context() as patch:
        patch.setattr(torch.nn, "Conv2d", Narrow)
        patch.setattr(vgg, "L2Norm", lambda channels: norm(channels // 32))
        return SSD(replace(DESIGNS["ssd300-pool6"], size=(100, 76), classes=("a", "b")))


def classic(_):
    return SSD(replace(DESIGNS["classic"], size=(96, 64), classes=("a", "b")))


def branches(_):
    """As `train --keep` makes them: one new class, and calibrated old ones at a smaller size."""
    tiny = multibox.info(TINY_MODEL).spec
    new = replace(tiny, classes=("new",), size=(200, 130))
    kept = replace(tiny, scores="softmax", calibration=Calibration(1.3, 0.4))
    return BranchedSSD(replace(new, classes=new.classes + kept.classes, branches=(new, kept)))


@pytest.mark.parametrize(
    ("build", "half"), [(narrow_vgg, False), (classic, False), (branches, True)]
)
def test_other_designs_export(build, half, monkeypatch):
    torch.manual_seed(0)
    model = describe(build(monkeypatch).eval())
    files = exporting.to_ncnn(model, half=half)
    assert (len(files["model.bin"]) < 3 * model.manifest.parameters) == half
    pixels = np.asarray(PICTURE.resize(model.manifest.spec.size))[None]
    ours = NcnnRuntime(files, model.manifest, Path("model")).run(pixels, 0.001)
    expected = TorchRuntime(model, torch.device("cpu")).run(pixels, 0.001)
    assert ours.counts[0] > 0
    np.testing.assert_allclose(ours.scores[0, :5], expected.scores[0, :5], rtol=0.01)


@pytest.mark.parametrize("name", ["large.onnx", "large.ncnn"])
def test_branches_export_at_another_size_as_they_run_at_it(name):
    torch.manual_seed(0)
    tiny = load_model(TINY_MODEL).network
    new = replace(tiny.spec, classes=("new",), size=(200, 130))
    both = BranchedSSD(replace(new, classes=("new", *tiny.spec.classes), branches=(new, tiny.spec)))
    both.kept[0].load_state_dict(tiny.state_dict())
    save_model(describe(both.eval()), "both.safetensors")
    ours = Detector(multibox.export("both.safetensors", name, size=(260, 150)).path)
    expected = Detector("both.safetensors", runtime="torch", size=(260, 150))
    assert_same(ours(PICTURE, score=0.05), expected(PICTURE, score=0.05))


def test_an_export_that_differs_is_not_kept(folder, monkeypatch):
    files = {name: (folder / name).read_bytes() for name in ("model.param", "model.bin")}

    def changed(model):
        loaded = load_model(model)
        loaded.network.conf[0].bias.data += 1
        return loaded

    monkeypatch.setattr(exporting, "_convert", lambda *_: files)
    monkeypatch.setattr("multibox.model.files.load_model", changed)
    with pytest.raises(MultiboxError, match="differs from torch"):
        multibox.export(TINY_MODEL, format="ncnn", size=(112, 72))
    assert not list(Path().iterdir())


def test_an_operator_that_ncnn_lacks_is_named():
    model = load_model(TINY_MODEL)
    model.network.features.register_forward_pre_hook(lambda _, x: torch.lgamma(x[0].abs() + 1))
    with pytest.raises(MultiboxError, match=r"no layer for .*lgamma.*--format onnx"):
        exporting.to_ncnn(model)


def test_a_transformer_is_refused():
    with pytest.raises(MultiboxError, match=r"^base on .* no layer for .*--format onnx"):
        exporting.to_ncnn(describe(tiny_base()))


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["--format", "tflite"], "onnx, ncnn"),
        (["--format", "ncnn", "--int8"], "--half"),
        (["--format", "ncnn", "--out", "a.onnx"], "end in .ncnn"),
        (["--out", "a.bin"], ".onnx or .ncnn"),
        (["--size", "16"], "from 32 to 4096"),
    ],
)
def test_mistakes_name_their_cure(cli, arguments, cure):
    code, _, err = cli("export", TINY_MODEL, *arguments)
    assert code == 1 and cure in err and not list(Path().iterdir())


@pytest.mark.parametrize("option", ["--format", "--label-format"])
def test_the_label_format_can_be_named(cli, shapes, option, monkeypatch):
    def load(data, images, format):
        raise MultiboxError(f"reading {format}")

    monkeypatch.setattr(multibox, "load_dataset", load, raising=False)
    assert "reading voc" in cli("export", "lite", "--int8", "--data", shapes, option, "voc").err


def test_a_missing_package_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "ncnn", None)
    monkeypatch.setitem(sys.modules, "pnnx", None)
    with pytest.raises(MultiboxError, match=r"pip install ncnn$"):
        Detector(folder)
    with pytest.raises(MultiboxError, match=r"pip install .*\[ncnn\]"):
        multibox.export(TINY_MODEL, format="ncnn")


@pytest.mark.parametrize("name", ["model.param", "model.bin", "multibox.json"])
@pytest.mark.parametrize("share", [None, 0, 0.5])
def test_a_file_that_is_missing_or_cut_short_is_named(folder, name, share):
    file = shutil.copytree(folder, Path("copy.ncnn")) / name
    content = file.read_bytes()
    file.unlink() if share is None else file.write_bytes(content[: int(share * len(content))])
    with pytest.raises(MultiboxError, match=name):
        Detector("copy.ncnn")(PICTURE)


@pytest.mark.parametrize("seed", range(12))
def test_nms_keeps_what_torchvisions_keeps(seed):
    torch.manual_seed(seed)
    nms = NMSSpec(0.3, (0.01, 0.5, 1.0)[seed % 3], (None, 9)[seed % 2], (20, 900)[seed // 6])
    boxes, scores = random_boxes(200), torch.rand(200, 5) ** 4
    expected = non_max_suppression(boxes[None], scores[None], nms)
    rows, columns = kept_by_nms(
        boxes.numpy(),
        scores.numpy(),
        nms.iou,
        nms.min_score,
        nms.max_detections,
        nms.candidates_per_class,
    )
    count = expected.counts[0]
    np.testing.assert_array_equal(boxes.numpy()[rows], expected.boxes[0, :count])
    np.testing.assert_array_equal(columns, expected.class_ids[0, :count])
