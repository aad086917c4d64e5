import io
import json
import pickle
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
import pytest
import torch
from helpers import TINY_MODEL, film, found, picture, python, write
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor, to_tensor

import multibox
from multibox import Detector, MultiboxError, load_dataset
from multibox.core import threads
from multibox.inference import streaming
from multibox.inference.sources import Source, short_names
from multibox.model.weights.locate import ASSETS, SAMPLE_PHOTO


@pytest.fixture(scope="module")
def detector():
    return Detector()


def test_one_detection_at_a_time():
    both = found((0, 1, 2, 3, 0.9, 1), (4, 5, 6, 7, 0.8, 0))
    assert [(one.class_name, one.confidence) for one in both] == [("b", 0.9), ("a", 0.8)]
    assert both[-1].xyxy.tolist() == [4, 5, 6, 7] and both[both.confidence.argmax()].class_id == 1
    assert len(both[[0]]) == 1 and list(found()) == []
    with pytest.raises(IndexError):
        both[2]


def test_bytes_files_tensors_and_lists_give_the_same(detector):
    image, content = Image.open(SAMPLE_PHOTO), SAMPLE_PHOTO.read_bytes()
    expected = detector(SAMPLE_PHOTO).to_records()
    forms = [content, io.BytesIO(content), pil_to_tensor(image), to_tensor(image)]
    assert [each.to_records() for each in detector(forms)] == [expected] * 4
    assert [each.to_records() for each in detector(to_tensor(image)[None])] == [expected]
    assert detector([]) == []
    for wrong, message in [
        (to_tensor(image) * 255, "from 0 to 1"),
        (torch.zeros(8, 8, 3), r"\[3, height, width\]"),
        (None, "got NoneType"),
    ]:
        with pytest.raises(MultiboxError, match=message):
            detector(wrong)


def test_a_pictures_url_is_a_picture_and_is_fetched_once(detector):
    write("site/photo.jpg", SAMPLE_PHOTO.read_bytes())
    asked = []

    class Site(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Site, directory="site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/photo.jpg"
        direct = detector(url)
        summary = multibox.detect(f"{url}?key=x", detector=detector, out="o", save_labels="coco")
        server.shutdown()
    assert direct.to_records() == detector(SAMPLE_PHOTO).to_records()
    assert asked == ["/photo.jpg", "/photo.jpg?key=x"]
    assert json.loads(Path("o/detections.jsonl").read_text())["source"] == url
    assert Image.open(summary.first_drawing).size == load_dataset("o/dataset").samples[0].size


def test_a_score_for_one_call(detector):
    usual = len(detector(SAMPLE_PHOTO))
    assert len(detector(SAMPLE_PHOTO, score=1)) == 0 < usual == len(detector(SAMPLE_PHOTO))
    assert len(detector([SAMPLE_PHOTO], score=0.001)[0]) > usual
    with pytest.raises(MultiboxError, match="from 0 to 1"):
        detector(SAMPLE_PHOTO, score=50)


def test_drawing_leaves_the_original_alone():
    image = Image.new("RGB", (200, 200))
    drawn = np.asarray(found((50, 100, 150, 180, 0.9, 0)).draw(image))
    assert drawn[140, 50].any() and not drawn[140, 100].any() and not np.asarray(image).any()


def test_arguments_are_checked_as_on_the_command_line(cli):
    assert set(Detector(score=0.01, classes="person")(SAMPLE_PHOTO).class_name) == {"person"}
    with pytest.raises(MultiboxError, match="no runtime 'Torch'"):
        Detector(runtime="Torch")
    assert "no runtime 'Torch'" in cli("detect", "--runtime", "Torch").err
    assert "threads must be" in cli("detect", "--threads", 0).err


def test_paths_and_sources_keep_their_order(detector):
    a, b, c = map(picture, ("a.jpg", "b.jpg", "c.jpg"))
    results = detector.stream(a, Source(b, b), c)
    assert [str(result.source) for result in results] == ["a.jpg", "b.jpg", "c.jpg"]


def test_sources_on_two_drives_get_names():
    def names(*paths):
        return [name.as_posix() for name in short_names([*map(PureWindowsPath, paths)])]

    assert names("C:/x/a/1.jpg", "C:/x/b/1.jpg") == ["a/1.jpg", "b/1.jpg"]
    assert names("C:/x/1.jpg", "D:/x/1.jpg", "//nas/y/1.jpg") == [
        "C/x/1.jpg", "D/x/1.jpg", "nas_y/1.jpg",
    ]  # fmt: skip


def test_frames_before_a_break_keep_their_results(detector, monkeypatch):
    class Broken(streaming.VideoReader):
        def __iter__(self):
            yield from super().__iter__()
            raise MultiboxError("cut short")

    monkeypatch.setattr(streaming, "VideoReader", Broken)
    monkeypatch.setattr(detector, "batch", 2)
    errors = []
    results = detector.stream(film("a.mp4", range(5)), on_error=errors.append)
    assert [result.frame.number for result in results] == [0, 1, 2, 3, 4]
    assert [str(error) for error in errors] == ["a.mp4: cut short"]


def test_a_detector_pickles():
    ours = Detector(score=0.1, classes="person", agnostic=True)
    copy = pickle.loads(pickle.dumps(ours))
    assert copy(SAMPLE_PHOTO).to_records() == ours(SAMPLE_PHOTO).to_records() != []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_used_detector_works_in_a_forked_child():
    result = python("-c", """
import os, signal, multibox, numpy
detector, pixels = multibox.Detector(threads=4), numpy.zeros((320, 320, 3), numpy.uint8)
expected = detector(pixels, score=0).to_records()
if os.fork():
    raise SystemExit(os.wait()[1] > 0)
signal.alarm(30)
assert detector(pixels, score=0).to_records() == expected
del detector
""")  # fmt: skip
    assert result.returncode == 0, result.stderr


def test_a_gpu_that_torch_has_no_kernels_for_is_passed_over(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert Detector().runtime.name.startswith("ONNX Runtime on cpu")
    assert "no kernel image" in caplog.text


@pytest.mark.parametrize(
    ("files", "variable", "expected"),
    [
        ({}, "", 16),
        ({}, "1", 1),
        ({}, "3,2", 3),
        ({}, "64", 16),
        ({}, "many", 16),
        ({"cpu.max": "max 100000\n"}, "0", 16),
        ({"cpu.max": "150000 100000\n"}, "", 2),
        ({"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "500000 100000\n"}, "4", 3),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100"}, "", 16),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "50", "cpu,cpuacct/cpu.cfs_period_us": "100"}, "", 1),
    ],
)
def test_cores_follow_the_quota_and_the_variable(monkeypatch, tmp_path, files, variable, expected):
    write("proc/self/cgroup", "4:cpu,cpuacct:/docker/1\n0::/a/b\n")
    for name, content in files.items():
        write(f"sys/fs/cgroup/{name}", content)
    monkeypatch.setattr(threads, "ROOT", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert threads.cores() == expected


def test_the_threads_are_settled_when_a_detector_is_made(monkeypatch):
    monkeypatch.setattr(threads, "available_cores", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    detector = Detector(device="cpu")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    detector(SAMPLE_PHOTO)
    [session] = detector.runtime._sessions.values()
    assert session.get_session_options().intra_op_num_threads == 2


def other_size(graph, spec):
    spec["size"] = [64, 64]


def fewer_classes(graph, spec):
    del spec["classes"][1:]


def no_counts(graph, spec):
    graph.output.pop()


def other_shapes(graph, spec):
    spec["nms"]["max_detections"] += 1


@pytest.mark.parametrize("lie", [other_size, fewer_classes, no_counts, other_shapes])
def test_an_onnx_file_that_lies_is_refused_once(cli, lie):
    # Only a graph with a fixed size can lie about it.
    model = onnx.load(
        TINY_MODEL.with_suffix(".onnx") if lie is other_size else ASSETS / "lite.onnx"
    )
    [entry] = model.metadata_props
    manifest = json.loads(entry.value)
    lie(model.graph, manifest["spec"])
    entry.value = json.dumps(manifest)
    onnx.save(model, "bad.onnx")
    code, out, err = cli("detect", SAMPLE_PHOTO, picture("a.jpg"), "-m", "bad.onnx", "--score", 0)
    assert (code, out, err.count("\n")) == (1, "", 1) and "bad.onnx: damaged ONNX file" in err


@pytest.mark.parametrize("length", [0, 100_000])
def test_a_cut_onnx_file_is_refused(length):
    with pytest.raises(MultiboxError, match="damaged ONNX file"):
        Detector(write("cut.onnx", (ASSETS / "lite.onnx").read_bytes()[:length]))


@pytest.mark.parametrize("count", [2, 3])
def test_pictures_that_run_side_by_side_get_the_boxes_that_they_get_alone(count):
    photo = np.asarray(Image.open(SAMPLE_PHOTO).convert("RGB"))
    pictures = [photo[:, 40 * index :] for index in range(count)]
    alone, together = Detector(threads=2, score=0.1), Detector(threads=2, score=0.1)(pictures)
    for pixels, boxes in zip(pictures, together, strict=True):
        assert len(boxes) and boxes.to_records() == alone(pixels).to_records()
