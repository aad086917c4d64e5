import json
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from helpers import TINY_MODEL, python, tiny_base
from msgspec.structs import replace

import multibox
from multibox import Detector, MultiboxError
from multibox.backends.litert import export as exporting
from multibox.backends.litert.runtime import LiteRTRuntime
from multibox.backends.torch import TorchRuntime
from multibox.backends.verify import probe
from multibox.core.spec import Calibration
from multibox.model.branches import BranchedSSD
from multibox.model.designs import DESIGNS
from multibox.model.files import describe, load_model, save_model
from multibox.model.network import SSD
from multibox.model.weights.locate import SAMPLE_PHOTO

SIZE = 224, 160
CORAL_OPERATORS = set(
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D LOGISTIC MAX_POOL_2D MEAN MUL PAD "
    "QUANTIZE RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR".split()
)
"""From the table of supported operations at coral.ai/docs/edgetpu/models-intro."""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    out = tmp_path_factory.mktemp("litert") / "a model.tflite"
    return multibox.export("classic", out, size=SIZE).path


def assert_same(found, expected):
    assert found.class_id.tolist() == expected.class_id.tolist() != []
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.05)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-3)


def test_it_finds_what_torch_finds_over_and_under_its_own_threshold(file):
    ours, theirs = Detector(file), Detector("classic", runtime="torch", size=SIZE)
    expected = theirs(SAMPLE_PHOTO)
    assert_same(ours(SAMPLE_PHOTO), expected)
    weak = ours(SAMPLE_PHOTO, score=1e-4)
    assert weak.confidence.min() < 0.01
    assert_same(weak[weak.confidence > ours.score], expected)


def test_it_is_fed_and_read_as_in_frigate(file):
    """Frigate sets the first input to RGB bytes, and takes the outputs by their position."""
    interpreter = Interpreter(str(file), num_threads=3)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], probe(SIZE))
    interpreter.invoke()
    outputs = [interpreter.tensor(each["index"])() for each in interpreter.get_output_details()]
    assert {each.dtype.name for each in outputs} == {"float32"}
    boxes, classes, scores, count = (each[0] for each in outputs)
    assert (np.diff(scores) <= 0).all() and count == np.count_nonzero(scores)

    expected = Detector("classic", runtime="torch", size=SIZE, score=0.4)(probe(SIZE)[0])
    names, rows = Path(f"{file}.txt").read_text().splitlines(), scores >= 0.4
    assert [names[int(each)] for each in classes[rows]] == expected.class_name.tolist() != []
    xyxy = boxes[rows][:, [1, 0, 3, 2]].clip(0, 1) * [*SIZE, *SIZE]
    np.testing.assert_allclose(xyxy, expected.xyxy, atol=0.05)
    np.testing.assert_allclose(scores[rows], expected.confidence, atol=1e-3)


def test_no_class_is_lost_on_any_number_of_threads():
    """LiteRT's operator skips the class whose index is the number of threads."""
    model = load_model("classic").at_size((96, 64))
    nms = replace(model.manifest.spec.nms, max_detections=3000)
    manifest = replace(model.manifest, spec=replace(model.manifest.spec, nms=nms))
    content = exporting._Writer(model, False, None).file(manifest, 0)
    for threads in (1, 2, 3, 4, 16):
        interpreter = Interpreter(model_content=content, num_threads=threads)
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], probe((96, 64)))
        interpreter.invoke()
        _, classes, _, count = (
            interpreter.get_tensor(each["index"])[0] for each in interpreter.get_output_details()
        )
        assert set(classes[: int(count)]) == set(range(20)) and not classes[int(count) :].any()


def test_more_objects_than_the_file_has_rows_are_all_reported(cli):
    model = load_model("classic").at_size((96, 64))
    spec = replace(model.manifest.spec, classes=("7 up", *model.manifest.spec.classes[1:]))
    few = replace(spec, nms=replace(spec.nms, max_detections=2, candidates_per_class=None))
    save_model(model._replace(manifest=replace(model.manifest, spec=few)), "few.safetensors")
    code, out, err = cli(
        "export", "few.safetensors", "--format", "litert", "--score", "0.005,cat=1"
    )
    assert code == 0 and "few.tflite.txt" in out and "one threshold" in err
    assert Path("few.tflite.txt").read_text().startswith("0 7 up\n1 bicycle\n")
    found = Detector("few.tflite")(SAMPLE_PHOTO)
    assert len(found) > 2
    assert_same(
        found, Detector("few.safetensors", runtime="torch", score="0.005,cat=1")(SAMPLE_PHOTO)
    )


def test_commands_run_it_without_torch(cli, file):
    program = "import sys; sys.modules['torch'] = None; from multibox.cli.main import main; main()"
    done = python("-c", program, "detect", SAMPLE_PHOTO, "-m", file, "--json")
    assert json.loads(done.stdout)["detections"] == Detector(file)(SAMPLE_PHOTO).to_records() != []
    assert "224x160" in cli("info", file).out


def test_it_survives_threads_pickling_and_forking(file):
    detector = Detector(file, threads=2)
    expected = detector(SAMPLE_PHOTO)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(detector, [SAMPLE_PHOTO] * 6):
            assert_same(found, expected)
    assert_same(pickle.loads(pickle.dumps(detector))(SAMPLE_PHOTO), expected)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same(detector(SAMPLE_PHOTO), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("name", ["lite", "classic"])
def test_int8_is_close_to_float_and_keeps_to_corals_operators(name):
    model, pixels = load_model(name).at_size(SIZE), probe(SIZE)
    pictures = [pixels[0], pixels[0, :, ::-1].copy(), 255 - pixels[0]]
    content = exporting.to_litert(model, calibration=pictures)
    runtime = LiteRTRuntime(content, Path("int8"))
    boxes, scores = runtime.dense(pixels)
    exact_boxes, exact = TorchRuntime(model, torch.device("cpu")).dense(pixels)
    assert runtime.manifest.int8 and len(content) < 1.6 * model.manifest.parameters
    assert np.corrcoef(scores.ravel(), exact.ravel())[0, 1] > 0.97
    assert abs(boxes - exact_boxes)[exact.max(axis=2) > exact.max() / 2].max() < 0.05

    file = schema.ModelT.InitFromPackedBuf(content)
    [graph], names = file.subgraphs, {n: name for name, n in vars(schema.BuiltinOperator).items()}
    on_bytes, in_float = set(), set()
    for node in graph.operators:
        is_int8 = graph.tensors[node.outputs[0]].type == schema.TensorType.INT8
        operator = names[file.operatorCodes[node.opcodeIndex].builtinCode]
        (on_bytes if is_int8 else in_float).add(operator)
    assert on_bytes <= CORAL_OPERATORS
    assert {"CONV_2D", "DEPTHWISE_CONV_2D"} <= on_bytes - in_float


@pytest.mark.parametrize(("new_size", "kept_size"), [((200, 130), (96, 64)), ((64, 64), (96, 80))])
def test_kept_branches_have_their_own_sizes_classes_and_scores(new_size, kept_size):
    """The kept branch is a calibrated softmax with a spare slot."""
    torch.manual_seed(0)
    features = DESIGNS["lite"].features | {"backbone": "mobilenetv4_conv_small_035", "width": 8}
    new = replace(DESIGNS["lite"], features=features, classes=("new",), size=new_size)
    kept = replace(
        new, classes=("a", "b"), size=kept_size, scores="softmax", spare_slots=1,
        calibration=Calibration(1.3, 0.4), mean=(127, 127, 127),
    )  # fmt: skip
    size = max(new_size, kept_size)
    spec = replace(new, classes=("new", "a", "b"), size=size, branches=(new, kept))
    network = BranchedSSD(spec)
    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.Conv2d):  # Scores then depend on the picture, but mildly.
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            layer.weight.data *= 3 if "conf." in name else 1
            if layer.bias is not None:
                torch.nn.init.normal_(layer.bias)
    model = describe(network.eval())
    forms = [({"half": size != new_size}, 0.03), ({"calibration": probe(size)}, 0.15)]
    exports = [(exporting.to_litert(model, **options), tolerance) for options, tolerance in forms]
    expected = TorchRuntime(model, torch.device("cpu")).dense(probe(size))
    assert expected[1].std() > 0.1
    for content, tolerance in exports:
        dense = LiteRTRuntime(content, Path("kept")).dense(probe(size))
        for ours, theirs in zip(dense, expected, strict=True):
            assert np.quantile(abs(ours - theirs), 0.99) < tolerance


def test_designs_that_cannot_be_converted_are_refused_with_the_reason():
    with pytest.raises(MultiboxError, match="vision transformer"):
        exporting.to_litert(describe(tiny_base()))
    with pytest.raises(MultiboxError, match=r"test_efficientnet .*Sigmoid"):
        multibox.export(TINY_MODEL, format="litert")
    assert list(Path().iterdir()) == []


def test_a_resnet_exports_and_an_export_that_differs_from_torch_is_not_kept(monkeypatch):
    features = DESIGNS["lite"].features | {"backbone": "resnet18", "width": 8}
    model = describe(SSD(replace(DESIGNS["lite"], features=features, size=(96, 64))).eval())
    assert LiteRTRuntime(exporting.to_litert(model), Path("resnet")).manifest == model.manifest
    monkeypatch.setattr(exporting, "Y_FIRST", [0, 1, 2, 3])
    with pytest.raises(MultiboxError, match="differs from torch"):
        exporting.to_litert(model)


def test_mistakes_and_damaged_files_are_explained(cli, file):
    content = file.read_bytes()
    Path("cut.tflite").write_bytes(content[: len(content) // 2])
    Path("blank.tflite").write_bytes(bytes(1000) + content[1000:])
    shutil.copy(file, "good.tflite")
    for arguments, message in [
        (["detect", "-m", "cut.tflite"], "not a whole .tflite file"),
        (["info", "cut.tflite"], "not a whole .tflite file"),
        (["detect", "-m", "blank.tflite"], "damaged .tflite file"),
        (["detect", "-m", "missing.tflite"], "no such .tflite file"),
        (["detect", "-m", "good.tflite", "--size", 320], "only at 224x160"),
        (["export", "good.tflite"], "can only detect"),
        (["export", TINY_MODEL, "--out", "x.tflite", "--raw"], "--raw does not go with litert"),
        (["export", TINY_MODEL, "--out", "x.tflite", "--detection-output"], "a form of ONNX"),
    ]:
        code, _, err = cli(*arguments)
        assert code == 1 and message in err
