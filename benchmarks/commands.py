"""Every feature from start to end, beside the peer and the floor.

    python benchmarks/commands.py DATA VIDEO [JOB...] [--model lite] [--size 320] [--before SRC]

DATA is a labelled data set and VIDEO is any clip, from which the inputs are made. Each job runs in
a new process, on a small input and on one ten times as large. The difference between the two is the
time without start-up. The peer is Ultralytics' YOLO26n with random weights, so it has nothing to
draw. The floor only decodes, or decodes and encodes. SRC is the `src` folder of another checkout.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import av
import numpy as np
from PIL import Image
from timing import measured, ultralytics_or_none

import multibox

SMALL = {"pictures": 30, "photos": 3, "video.mp4": 30, "data": 30}
"""How many pictures or frames each small input has."""
PYTHON = "import multibox as m; SOURCE, MODEL, SIZE = {!r}, {!r}, {}; "
DETECTOR = "m.Detector(MODEL, size=SIZE)"
PEER = """
import collections, ultralytics
SOURCE, yolo, every = {!r}, ultralytics.YOLO("yolo26n.yaml"), lambda x: collections.deque(x, 0)
options = dict(imgsz={}, verbose=False, device="cpu", project="out")
"""
FLOOR = """
import av, io, os, pathlib, concurrent.futures, PIL.Image
SOURCE = {!r}
def pictures(encode):
    def one(path):
        image = PIL.Image.open(path)
        image.save(os.devnull, "JPEG", quality=90) if encode else image.draft(None, (1, 1))
        image.load()
    files = [p for p in pathlib.Path(SOURCE).rglob("*") if p.suffix in (".jpg", ".webp", ".png")]
    list(concurrent.futures.ThreadPoolExecutor(4).map(one, files))
def video(encode):
    source, out = av.open(SOURCE), av.open(io.BytesIO(), "w", "mp4")
    stream = out.add_stream("libx264", 30, dict(preset="ultrafast"), width=1920, height=1080)
    source.streams.video[0].thread_type = stream.thread_type = "AUTO"
    for frame in source.decode(video=0):
        frame.pict_type = 0
        encode and stream.encode(frame)
"""


class Job(NamedTuple):
    """One job in each way of doing it. In `command`, the source follows the first word."""

    source: str
    command: str
    python: str
    peer: str = ""
    floor: str = ""


def detection(verb, source, drawn):
    peer = "predict" if verb == "detect" else verb
    return Job(
        source,
        f"{verb} -m MODEL --size SIZE --out out" + " --no-drawings" * (not drawn),
        f"m.{verb}(SOURCE, detector={DETECTOR}, out='out', drawings={drawn})",
        f"every(yolo.{peer}(SOURCE, stream=True, save={drawn}, **options))",
        f"{'video' if source.endswith('mp4') else 'pictures'}({drawn})",
    )


JOBS = {
    "pictures-drawn": detection("detect", "pictures", True),
    "photos": detection("detect", "photos", False),
    "photos-drawn": detection("detect", "photos", True),
    "video": detection("detect", "video.mp4", False),
    "video-drawn": detection("detect", "video.mp4", True),
    "track": detection("track", "video.mp4", False),
    "track-drawn": detection("track", "video.mp4", True),
    "tile": Job(
        "photos",
        "detect -m MODEL --size SIZE --tile --no-drawings --out out",
        "m.detect(SOURCE, detector=m.Detector(MODEL, size=SIZE, tile=True))",
        floor="pictures(False)",
    ),
    "base": Job(
        "photos",
        "detect -m base --no-drawings --out out",
        "m.detect(SOURCE, detector=m.Detector('base'))",
        floor="pictures(False)",
    ),
    "label": Job(
        "pictures",
        "label -m MODEL --out out",
        "m.label(SOURCE, model=MODEL, out='out')",
        "every(yolo.predict(SOURCE, stream=True, save_txt=True, **options))",
        "pictures(False)",
    ),
    "check": Job("data", "check", "m.check(SOURCE)", floor="pictures(False)"),
    "eval": Job(
        "data",
        "eval -m MODEL --size SIZE --split train",
        f"m.evaluate(SOURCE, {DETECTOR}, split='train')",
        "yolo.val(data=SOURCE + '/data.yaml', split='train', plots=False, **options)",
        "pictures(False)",
    ),
    "train": Job(
        "data",
        "train --size SIZE --epochs 1 --out out",
        "m.train(SOURCE, size=SIZE, epochs=1, out='out')",
        "yolo.train(data=SOURCE + '/data.yaml', epochs=1, amp=False, plots=False, **options)",
    ),
    "export": Job(
        "",
        "export lite --out out/lite.onnx",
        "m.export('lite', 'out/lite.onnx')",
        "yolo.export(format='onnx', imgsz=options['imgsz'], simplify=False)",
    ),
}
SCRIPTS = {"serve": "serving.py", "review": "reviewing.py"}
"""Servers are timed by their clients."""


def with_grain(image, size, seed):
    """An enlarged picture would compress and decode far more easily than a camera's."""
    noise = np.random.default_rng(seed).integers(-6, 7, (size[1], size[0], 1), np.int16)
    return (np.asarray(image.convert("RGB").resize(size)) + noise).clip(0, 255).astype(np.uint8)


def make_input(path, count, data, clip):
    """Pictures are the data set's own, photos have 12 megapixels, and video is 8 Mbit/s 1080p."""
    samples = data.splits["train"][:count]
    if path.name == "data":
        splits = {"train": samples, "val": data.splits["train"][-8:]}
        multibox.save_dataset(multibox.Dataset(path, "", data.classes, splits), path, "yolo")
    elif path.name == "video.mp4":
        with av.open(clip) as source, av.open(path, "w") as out:
            settings = {"width": 1920, "height": 1080, "bit_rate": 8_000_000}
            stream = out.add_stream("libx264", 30, {"preset": "veryfast"}, **settings)
            for index, frame in enumerate(islice(cycle(source.decode(video=0)), count)):
                pixels = with_grain(frame.to_image(), (1920, 1080), index)
                out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            out.mux(stream.encode())
    else:
        path.mkdir()
        for index, sample in enumerate(samples):
            image = Image.open(sample.image).convert("RGB")
            if path.name == "photos":
                image = Image.fromarray(with_grain(image, (4000, 3000), index))
            image.save(path / f"{index}.jpg", quality=90)


def ways(job, source, options):
    """The arguments of Python for each way of doing the job."""
    verb, *rest = shlex.split(job.command)

    def command(model):
        values = {"MODEL": model, "SIZE": options.size}
        return [verb, *filter(None, [source]), *(values.get(word, word) for word in rest)]

    found = {
        "command": ["-m", "multibox", *command(options.model)],
        "Python": ["-c", PYTHON.format(source, options.model, options.size) + job.python],
    }
    if options.before:
        first = f"import sys; sys.path.insert(0, {str(options.before.resolve())!r}); "
        found["before"] = [
            "-c",
            first + "import multibox.__main__",
            *command("lite"),
        ]
    if job.peer:
        found["peer"] = ["-c", PEER.format(source, options.size) + job.peer]
    if job.floor:
        found["floor"] = ["-c", FLOOR.format(source) + job.floor]
    return {way: each for way, each in found.items() if way not in options.without}


def time_job(name, folder, data, options):
    job, runs = JOBS[name], {}
    counts = [SMALL[job.source], 10 * SMALL[job.source]] if job.source else [0]
    for count in counts * options.rounds:
        path = folder / str(count) / job.source
        if job.source and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make_input(path, count, data, options.video)
        for way, arguments in ways(job, job.source and str(path), options).items():
            with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ):
                if name == "label":  # It would find the answers of the run before in its cache.
                    os.environ["MULTIBOX_CACHE"] = scratch
                result = measured(*arguments, cwd=scratch)
            runs.setdefault(way, {}).setdefault(count, []).append(result)
    print(
        f"\n{name}: {' and '.join(map(str, counts))} pictures or frames"
        if job.source
        else f"\n{name}"
    )
    ours = None
    for way, by_count in runs.items():
        medians = [[*map(statistics.median, zip(*each, strict=True))] for each in by_count.values()]
        line = "".join(f"{seconds:7.2f} s {megabytes:5.0f} MB" for seconds, megabytes in medians)
        if job.source:
            each = (medians[1][0] - medians[0][0]) / (counts[1] - counts[0])
            ours = ours or each
            line += f"{1000 * each:8.1f} ms each without start-up, {each / ours:5.2f} of the first"
        print(f"  {way:8}{line}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("video")
    parser.add_argument("jobs", nargs="*", help=", ".join([*JOBS, *SCRIPTS]))
    parser.add_argument("--model", default="lite")
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--before", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without", nargs="*", default=[], help="ways to leave out, such as peer")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs between runs")
    options = parser.parse_args()
    data = multibox.load_dataset(options.data)
    with tempfile.TemporaryDirectory() as scratch:
        if not ultralytics_or_none(scratch):
            options.without.append("peer")
        for name in options.jobs or [*JOBS, *SCRIPTS]:
            if name in SCRIPTS:
                print(f"\n{name}", flush=True)
                subprocess.run(
                    [sys.executable, Path(__file__).with_name(SCRIPTS[name])], check=True
                )
            else:
                time_job(name, (options.inputs or Path(scratch)).resolve(), data, options)


if __name__ == "__main__":
    main()
