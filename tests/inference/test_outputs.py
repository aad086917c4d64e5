import csv
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import film, picture, python, snapshot, write
from PIL import Image

import multibox
from multibox import Detector, MultiboxError, load_dataset
from multibox.core.files import claim_folder, walk
from multibox.inference.sources import find_sources
from multibox.model.weights.locate import SAMPLE_PHOTO
from multibox.outputs.base import Sink
from multibox.outputs.crops import class_folders
from multibox.outputs.sinks import SINKS

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module")
def detector():
    return Detector()


def inputs(*wanted):
    return [source.address.as_posix() for source in find_sources(wanted)]


def test_an_output_is_one_class_and_one_line(detector, monkeypatch):
    class Sums(Sink):
        def add(self, result):
            self.job.folder.append("sums.txt", f"{np.asarray(result.image).sum()}\n")

    monkeypatch.setitem(SINKS, "sums", Sums)
    multibox.detect(detector=detector, out="out", outputs=["sums"])
    undrawn = np.asarray(Image.open(SAMPLE_PHOTO)).sum()
    assert Path("out/sums.txt").read_text() == f"{undrawn}\n"
    with pytest.raises(MultiboxError, match="no output 'sum'"):
        multibox.detect(detector=detector, out="out", outputs=["sum"])


def test_a_stage_stands_between_the_detector_and_the_outputs(detector):
    def forget(results):
        return (replace(result, detections=result.detections[:0]) for result in results)

    summary = multibox.detect(detector=detector, out="out", stages=[forget])
    assert (summary.results, summary.objects) == (1, 0)
    assert json.loads(Path("out/detections.jsonl").read_text())["detections"] == []


@pytest.mark.parametrize("out", ["in/out", "in", "runs/detect"])
def test_own_outputs_are_not_inputs(detector, out):
    write("in/a.jpg", SAMPLE_PHOTO.read_bytes()), film("in/b.mp4", range(1))
    for _ in range(2):
        summary = multibox.detect("in", detector=detector, out=out, crops=True, save_labels="yolo")
        assert (summary.results, summary.failures) == (2, [])
    assert inputs("**/*.jpg") == ["in/a.jpg"] and inputs(".") == ["in/a.jpg", "in/b.mp4"]
    marked = "in/results" if out == "in" else out
    assert inputs(f"{marked}/crops") and inputs(f"{marked}/dataset/**/*.jpg")
    assert inputs(f"{marked}/a.jpg") == [f"{marked}/a.jpg"]
    assert Path("in/a.jpg").read_bytes() == SAMPLE_PHOTO.read_bytes()


@pytest.mark.parametrize("has_photo", [False, True])
def test_a_second_run_takes_the_plain_names_and_loses_nothing(detector, has_photo):
    write("a.jpg", SAMPLE_PHOTO.read_bytes()), write("out/dataset/notes.txt", "mine")
    if has_photo:
        picture("out/a.jpg")
    theirs, marked = snapshot("out"), Path("out/results" if has_photo else "out")
    multibox.detect("a.jpg", detector=detector, out="out", csv=True, sort=True, crops=True)
    first = snapshot("out")
    multibox.detect("a.jpg", detector=Detector(score=1), out="out", sort=True)

    line = json.loads(Path("out/detections.jsonl").read_text())
    assert (line["model"], line["threshold"], line["detections"]) == ("lite", 1, [])
    assert [path.name for path in (marked / "sorted").iterdir()] == ["empty"]
    assert not Path("out/detections.csv").exists() and not (marked / "crops").exists()
    assert (marked / "a.jpg").read_bytes() != (marked / "earlier/a.jpg").read_bytes()
    after = snapshot("out")
    assert theirs.items() <= after.items()
    assert {v for k, v in first.items() if ".multibox" not in str(k)} <= set(after.values())


def test_sources_stay_where_they_are_in_a_used_folder(detector):
    multibox.detect(picture("a.jpg"), picture("a.png"), detector=detector, out="out", sort=True)
    before = snapshot("out")
    with pytest.raises(MultiboxError, match="another --out"):
        multibox.detect("out/sorted", detector=detector, out="out")
    assert snapshot("out") == before
    drawing = Path("out/a.jpg").read_bytes()
    multibox.detect("out/a.jpg", detector=detector, out="out")
    assert Path("out/a.jpg").read_bytes() == drawing


def test_a_named_folder_of_results_is_read_whole():
    multibox.detect(picture("a.jpg"), detector=Detector(score=1), out="out", sort=True)
    picture("out/sorted/empty/b.jpg")
    assert inputs("out/sorted/empty") == ["out/sorted/empty/a.jpg", "out/sorted/empty/b.jpg"]


def test_a_coco_file_under_runs_is_no_training_run():
    write("ds/runs/monday/data.json", {}), write("ds/runs/cells/data.json", {})
    picture("ds/runs/cells/samples.jpg")
    skipped = []
    assert list(walk(Path("ds"), skipped.append)) == [Path("ds/runs/monday/data.json")]
    assert skipped == [Path("ds/runs/cells")]


def test_a_folder_with_only_results_left_is_not_taken_for_them(detector):
    multibox.detect(picture("in/a.jpg"), detector=detector, out="in/out")
    Path("in/a.jpg").unlink()
    with pytest.raises(MultiboxError, match="only earlier results"):
        inputs("in")
    assert inputs("in/out") == ["in/out/a.jpg"]


def test_a_glob_passes_over_run_folders():
    picture("a.jpg"), picture("runs/cells/samples.jpg"), write("runs/cells/data.json", {})
    assert inputs("**/*.jpg") == ["a.jpg"]
    assert inputs("runs/cells/*.jpg") == ["runs/cells/samples.jpg"]


def test_runs_that_start_together_get_their_own_folders(detector):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(claim_folder, [Path("runs/detect")] * 8))) == 8
    summary = multibox.detect(detector=detector, out="runs/detect", new_folder=True)
    assert summary.folder == Path("runs/detect-9") == summary.first_drawing.parent


@posix
def test_a_file_that_cannot_be_written_or_held_costs_only_itself(cli, monkeypatch):
    long = "a" * 251 + ".jpg"
    picture(f"in/{long}"), picture(f"in/{long[:-3]}png"), picture("in/huge.png", (77, 77))
    picture("in/strip.png", (70_000, 1)), picture("in/z.jpg")
    prepare = Detector.prepare

    def short_of_memory(self, source, name):
        if "huge" in name:
            raise MemoryError
        return prepare(self, source, name)

    monkeypatch.setattr(Detector, "prepare", short_of_memory)
    code, out, err = cli("detect", "in", "--out", "out")
    assert (
        code == 1 and f"{long[:-3]}png: File name too long" in err and "huge.png: too large" in err
    )
    assert "strip.png" in out + err and Path("out/z.jpg").exists()


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_stopped_run_keeps_what_it_found(name):
    film("long.mp4", range(900))
    command = "-m multibox detect long.mp4 --json --csv --score 0.001 --out o".split()
    with subprocess.Popen(
        [sys.executable, *command],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as run:
        printed = [json.loads(run.stdout.readline()) for _ in range(3)]
        run.send_signal(getattr(signal, name))
        run.communicate()
    lines = Path("o/detections.jsonl").read_text().splitlines()
    assert [*map(json.loads, lines[:3])] == printed and len(lines) < 900
    with open("o/detections.csv") as file:
        seconds = {row["frame"]: row["seconds"] for row in csv.DictReader(file)}
    assert (seconds["0"], seconds["2"]) == ("0.0", "0.067")
    if name != "SIGKILL":
        with av.open("o/long.mp4") as video:
            assert (run.returncode, len(list(video.decode(video=0)))) == (130, len(lines))


@posix
def test_a_full_disk_ends_the_run_with_whole_lines():
    film("a.mp4", range(30))
    limited = (
        "import resource as r; from multibox.cli.main import main;"
        "r.setrlimit(r.RLIMIT_FSIZE, (500, 500)); main()"
    )
    run = python("-Bc", limited, "detect", "a.mp4", "--no-drawings", "--score", 1, "--out", "o")
    assert (run.returncode, run.stderr.count("\n")) == (1, 1) and "cannot write" in run.stderr
    lines = Path("o/detections.jsonl").read_text().splitlines()
    assert [json.loads(line)["frame"] for line in lines] == list(range(500 // (len(lines[0]) + 1)))


@pytest.mark.parametrize("format", ["voc", "coco", "yolo", "csv"])
def test_saved_labels_open_as_a_data_set(cli, detector, format):
    shutil.copy(SAMPLE_PHOTO, "photo.jpg")
    assert cli("detect", "photo.jpg", "--save-labels", format).code == 0
    [sample] = load_dataset("runs/detect/dataset").samples
    np.testing.assert_allclose(
        sample.xyxy, detector(SAMPLE_PHOTO).xyxy, atol=0.5 if format == "voc" else 0.01
    )
    assert sample.image.read_bytes() == SAMPLE_PHOTO.read_bytes()


def test_saved_labels_have_only_the_chosen_classes(cli):
    assert cli("detect", "--classes", "person,dog", "--save-labels", "coco").code == 0
    [file] = Path("runs/detect/dataset").rglob("[!.]*.json")
    labels = json.loads(file.read_text())
    names = {category["id"]: category["name"] for category in labels["categories"]}
    assert sorted(names.values()) == ["dog", "person"]
    assert names[labels["annotations"][0]["category_id"]] == "person"


def test_class_names_stay_text(detector):
    odd = Detector(score=0.05)
    odd.classes = tuple(f"=猫/../../{name}" for name in detector.classes)
    multibox.detect(detector=odd, out="out", csv=True, crops=True)
    with open("out/detections.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0]["model"], rows[0]["threshold"]) == ("lite", "0.05")
    assert rows[0]["class"] == "'=猫/../../person"
    assert len(list(Path("out/crops").glob("*/*.jpg"))) == len(rows)
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_each_class_has_its_own_folder_of_crops():
    folders = class_folders(["a/b", "a:b", "a_b", "Cat", "cat"])
    assert {name: str(folder) for name, folder in folders.items()} == {
        "a/b": "a_b-2", "a:b": "a_b-3", "a_b": "a_b", "Cat": "Cat", "cat": "cat-2",
    }  # fmt: skip
