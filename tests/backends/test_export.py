import dataclasses
import logging
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import random_boxes, shapes_picture
from msgspec.structs import replace

import multibox
from multibox import Detector, MultiboxError
from multibox.backends.onnx import export as exporting
from multibox.backends.onnx.int8.gptq import round_to_grid
from multibox.backends.onnx.nms import with_nms
from multibox.backends.onnx.runtime import OnnxRuntime
from multibox.backends.onnx.session import open_session
from multibox.backends.torch import TorchRuntime
from multibox.backends.verify import check_nms
from multibox.core.spec import NMSSpec
from multibox.detections import PaddedDetections
from multibox.media.images.resize import resize
from multibox.model.designs import DESIGNS
from multibox.model.files import describe, load_model
from multibox.model.network import SSD
from multibox.model.nms import non_max_suppression


def batch(size):
    pictures = [np.asarray(shapes_picture(np.random.default_rng(seed))[0]) for seed in (1, 2)]
    first, second = (resize(pixels, size) for pixels in pictures)
    return np.stack([first, np.full_like(first, 128), second])


def test_the_file_alone_detects_in_any_batch(shapes_run):
    pixels = batch((160, 96))
    session = onnxruntime.InferenceSession(shapes_run / "best.onnx")
    boxes, scores, class_ids, counts = session.run(None, {"images": pixels})
    expected = TorchRuntime(load_model(shapes_run), torch.device("cpu")).run(pixels, 0.01)
    assert (boxes.shape, scores.shape, class_ids.shape) == ((3, 300, 4), (3, 300), (3, 300))
    for image in (0, 2):
        assert counts[image] == expected.counts[image]
        np.testing.assert_allclose(boxes[image, :2], expected.boxes[image, :2], atol=1e-4)
        np.testing.assert_allclose(scores[image], expected.scores[image], atol=1e-4)
        assert not boxes[image, counts[image] :].any()
    strict = session.run(
        ["counts"], {"images": pixels[1:2], "min_score": np.array([0.9], np.float32)}
    )
    assert strict[0].tolist() == [0]
    # onnxruntime-web accepts only the inputs that are listed here.
    assert [each.name for each in session.get_inputs()] == ["images", "min_score"]


@pytest.mark.parametrize(
    ("name", "size"), [("ssd300-pool6", (96, 160)), ("ssd512", (384, 384)), ("base", (100, 70))]
)
def test_every_design_exports(name, size):
    torch.manual_seed(0)
    model = describe(SSD(replace(DESIGNS[name], size=size)).eval())
    runtime = OnnxRuntime(exporting.to_onnx(model), Path(name))
    assert runtime.manifest == model.manifest
    assert runtime.run(batch(size)[:2], 0.005).counts.min() > 0


def test_a_stored_graph_gives_its_boxes_and_scores_before_nms():
    pixels = batch((160, 96))
    ours, expected = (Detector(runtime=x).runtime.dense(pixels) for x in ("onnx", "torch"))
    for values, by_torch in zip(ours, expected, strict=True):
        np.testing.assert_allclose(values, by_torch, atol=0.03)
    assert Detector("lite-int8").runtime.dense(pixels)[1].shape == expected[1].shape


def test_the_raw_graph_runs_in_opencv(cli, shapes_run):
    assert cli("export", shapes_run, "--raw").code == 0
    graph = onnx.load("shapes-raw.onnx")
    assert not {"TopK", "NonMaxSuppression"} & {node.op_type for node in graph.graph.node}
    pixels, network = batch((160, 96))[0], cv2.dnn.readNetFromONNX("shapes-raw.onnx")
    network.setInput(cv2.dnn.blobFromImage(pixels))
    boxes, scores = map(torch.from_numpy, network.forward(["all_boxes", "all_scores"]))
    expected = Detector(shapes_run, score=0.3)(pixels)
    kept = non_max_suppression(boxes, scores, NMSSpec(0.5, 0.3, None))
    assert kept.counts[0] == len(expected) > 0
    np.testing.assert_allclose(
        kept.boxes[0, : len(expected)].numpy() * (160, 96, 160, 96), expected.xyxy, atol=0.05
    )
    with pytest.raises(MultiboxError, match="no NMS"):
        Detector("shapes-raw.onnx")


def test_int8_says_what_it_costs(cli, shapes, shapes_run):
    logging.disable(logging.DEBUG)
    code, out, _ = cli("export", shapes_run, "--int8", "--out", "small.onnx")
    hosts_level = logging.root.manager.disable
    logging.disable(logging.NOTSET)
    assert hosts_level == logging.DEBUG
    assert code == 0 and "voc07_map" in out and "the speed" in out
    assert Path("small.onnx").stat().st_size < (shapes_run / "best.onnx").stat().st_size / 2
    assert multibox.evaluate(shapes, "small.onnx").voc07_map > 0.85
    assert "--data" in cli("export", "lite", "--int8").err


def test_an_int8_file_that_finds_nothing_is_not_kept(monkeypatch, shapes, shapes_run):
    torch.manual_seed(0)
    graph = exporting.dense_graph(SSD(multibox.info(shapes_run).spec).eval(), raw=False)
    monkeypatch.setattr(exporting, "int8_graph", lambda *_: graph)
    count = len(multibox.load_dataset(shapes).splits["val"])
    with pytest.raises(MultiboxError, match=rf"to 0\.0\d\d on {count} pictures"):
        multibox.export(shapes_run, "small.onnx", int8=True)
    assert not Path("small.onnx").exists()


def test_int8_on_few_pictures_reads_only_what_it_needs_and_is_not_refused(
    monkeypatch, caplog, shapes, shapes_run
):
    graph = exporting.dense_graph(SSD(multibox.info(shapes_run).spec).eval(), raw=False)
    monkeypatch.setattr(exporting, "int8_graph", lambda *_: graph)  # As `base`, it takes none.
    data = multibox.load_dataset(shapes)
    unread = [dataclasses.replace(each, image=Path("absent.png")) for each in data.splits["train"]]
    data = dataclasses.replace(data, splits={"train": unread, "val": data.splits["val"][:5]})
    assert multibox.export(shapes_run, "small.onnx", int8=True, data=data).int8.pictures == 5
    assert "may be chance" in caplog.text and "absent.png" not in caplog.text


@pytest.mark.parametrize(
    "spoil",
    [
        lambda found: PaddedDetections(*(0 * field for field in found)),
        lambda found: found._replace(boxes=found.boxes[..., [1, 0, 3, 2]]),
        lambda found: found._replace(class_ids=found.class_ids[:, ::-1]),
        lambda found: found._replace(scores=found.scores * 0.99),
        lambda found: found._replace(counts=found.counts // 2),
    ],
    ids=["zeros", "boxes", "classes", "scores", "counts"],
)
@pytest.mark.parametrize("highest", [1, 0.005])
def test_a_wrong_nms_is_refused_even_with_few_boxes(spoil, highest):
    torch.manual_seed(0)
    boxes, scores, spec = random_boxes(5)[None], torch.rand(1, 5, 3) * highest, NMSSpec()

    def detect(min_score):
        kept = non_max_suppression(boxes, scores, replace(spec, min_score=min_score))
        return PaddedDetections(*(field.numpy() for field in kept))

    dense = boxes.numpy(), scores.numpy()
    check_nms(dense, detect, spec)
    with pytest.raises(MultiboxError, match="NMS differs"):
        check_nms(dense, lambda min_score: spoil(detect(min_score)), spec)


def test_an_export_that_differs_is_not_kept(monkeypatch, shapes_run):
    other = load_model(shapes_run).network
    other.conf[0].bias.data += 1
    trace = exporting.dense_graph
    monkeypatch.setattr(exporting, "dense_graph", lambda _, *a, **k: trace(other, *a, **k))
    with pytest.raises(MultiboxError, match="differs from torch"):
        multibox.export(shapes_run, "wrong.onnx")
    assert not list(Path().iterdir())


def test_a_model_file_names_no_path(shapes, shapes_run):
    for name in ("best.onnx", "best.safetensors"):
        content = (shapes_run / name).read_bytes()
        assert str(shapes.parent).encode() not in content and b".py" not in content[:200_000]


@pytest.mark.parametrize("seed", range(3))
def test_rounded_filters_keep_their_outputs_better_than_nearest_steps(seed):
    torch.manual_seed(seed)
    inputs = (torch.randn(2, 24, 4) @ torch.randn(2, 4, 500) + torch.randn(2, 24, 500) / 5).relu()
    filters = torch.randn(2, 16, 24)
    step = filters.abs().amax(dim=-1, keepdim=True) / 64
    rounded = round_to_grid(filters, inputs @ inputs.mT, 64)
    torch.testing.assert_close(rounded / step, (rounded / step).round())
    assert ((rounded / step).round().abs().amax(dim=-1) == 64).all()
    nearest = (filters / step).round() * step
    ours, plain = (((each - filters) @ inputs).square().sum() for each in (rounded, nearest))
    assert ours < plain / 2


def test_half_halves_the_file_and_keeps_the_detections(cli, shapes_run):
    assert cli("export", shapes_run, "--half", "--out", "half.onnx").code == 0
    assert Path("half.onnx").stat().st_size < 0.55 * (shapes_run / "best.onnx").stat().st_size
    stored = onnx.load("half.onnx").graph.initializer
    assert {t.data_type for t in stored if len(t.dims) == 4} == {onnx.TensorProto.FLOAT16}
    pixels = batch((160, 96))[0]
    half, full = (Detector(model)(pixels) for model in ("half.onnx", shapes_run))
    assert half.class_id.tolist() == full.class_id.tolist() != []
    np.testing.assert_allclose(half.xyxy, full.xyxy, atol=0.5)


def test_export_works_without_torchs_tracing_exporter(monkeypatch):
    export = torch.onnx.export

    def without_tracing(*arguments, **options):
        if "dynamo" in options:
            raise TypeError("export() got an unexpected keyword argument 'dynamo'")
        return export(*arguments, **options)

    monkeypatch.setattr(torch.onnx, "export", without_tracing)
    torch.manual_seed(0)
    model = describe(SSD(replace(DESIGNS["ssd300-pool6"], size=(96, 64))).eval())
    content = exporting.to_onnx(model)
    graph, pixels = onnx.load_from_string(content), batch((96, 64))
    assert graph.opset_import[0].version == 18 and b'.py", line' not in content
    assert any("/features/" in node.name for node in graph.graph.node)
    ours = OnnxRuntime(content, Path("model")).run(pixels, 0.005)
    expected = TorchRuntime(model, torch.device("cpu")).run(pixels, 0.005)
    np.testing.assert_allclose(ours.scores[:, 0], expected.scores[:, 0], atol=1e-4)

    Path("raw.onnx").write_bytes(exporting.to_onnx(model, raw=True))
    network = cv2.dnn.readNetFromONNX("raw.onnx")
    network.setInput(cv2.dnn.blobFromImage(pixels[0]))
    assert network.forward("all_scores").max() == pytest.approx(ours.scores[0, 0], abs=1e-4)


@pytest.mark.parametrize("seed", range(16))
def test_the_graphs_shortcuts_change_no_result(seed):
    torch.manual_seed(seed)
    nms = NMSSpec(0.3, (0.01, 0.5, 0.97, 1.0)[seed % 4], (None, None, None, 9)[seed // 4], 20)
    spec = replace(DESIGNS["lite"], classes=tuple("abcdefghijkl"), nms=nms)
    boxes, scores = random_boxes(600).view(3, 200, 4), torch.rand(3, 200, 12) ** 6
    if seed // 4 == 1:  # The most confident boxes suppress one another, so a trial falls short.
        boxes[0, :100], scores[0, 100:] = boxes[0, 0].clone(), scores[0, 100:] / 3
    dense = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        given (float[n, 200, 4] b, float[n, 200, 12] s)
         => (float[n, 200, 4] all_boxes, float[n, 200, 12] all_scores)
        { all_boxes = Identity(b) all_scores = Identity(s) }""")
    session = open_session(with_nms(dense, spec, 200).SerializeToString(), Path("nms"))
    least = np.array([nms.min_score], np.float32)
    ours = session.run(None, {"b": boxes.numpy(), "s": scores.numpy(), "min_score": least})
    for field, expected in zip(ours, non_max_suppression(boxes, scores, nms), strict=True):
        np.testing.assert_array_equal(field, expected)
