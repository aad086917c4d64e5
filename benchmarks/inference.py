"""Pixels to boxes, beside other detectors: python benchmarks/inference.py [PART...]

The parts are lite, models, ssd300, tiles, start and video. Peers have random weights, and a score
threshold so high that they have no NMS work to do.
"""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from timing import in_turns, measured, print_ratios, ultralytics_or_none
from torchvision.models import detection
from torchvision.transforms.functional import to_tensor

from multibox import Detector
from multibox.backends.onnx.session import open_session
from multibox.inference.tiling import tile_windows
from multibox.media.images.resize import resize
from multibox.model.designs import BUNDLED
from multibox.model.weights.locate import SAMPLE_PHOTO

PHOTO = Image.open(SAMPLE_PHOTO).convert("RGB")
PIXELS = np.array(PHOTO.resize((640, 480)))
NOTHING_PASSES = 0.99


@torch.inference_mode()
def call_torchvision(model, device="cpu", batch=1):
    return [each["boxes"].cpu() for each in model([to_tensor(PIXELS).to(device)] * batch)]


def lite(folder):
    detector = Detector(device="cpu")
    ssdlite = detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, score_thresh=NOTHING_PASSES
    )
    jobs = {
        f"lite, {detector.runtime.name}": partial(detector, PIXELS),
        "lite in float": partial(Detector(runtime="onnx"), PIXELS),
        "torchvision SSDLite": partial(call_torchvision, ssdlite.eval()),
    }
    if ultralytics := ultralytics_or_none(folder):
        options = {"imgsz": 320, "conf": NOTHING_PASSES, "verbose": False, "device": "cpu"}
        threads, yolo = torch.get_num_threads(), ultralytics.YOLO("yolo26n.yaml")
        yolo.save(folder / "yolo26n.pt")
        file = ultralytics.YOLO(folder / "yolo26n.pt").export(
            format="onnx", imgsz=320, simplify=False
        )
        exported = ultralytics.YOLO(file, task="detect")
        session = open_session(Path(file).read_bytes(), Path(file), threads)
        ready = {session.get_inputs()[0].name: np.zeros((1, 3, 320, 320), np.float32)}
        # By default it runs a 4:3 picture at 320x256. Ours and its export run 320x320.
        jobs["YOLO26n, predict"] = partial(yolo.predict, PIXELS, **options)
        square = ultralytics.YOLO(folder / "yolo26n.pt")
        jobs["YOLO26n, predict at 320x320"] = partial(square.predict, PIXELS, rect=False, **options)
        jobs["YOLO26n in ONNX Runtime, predict"] = partial(exported.predict, PIXELS, **options)
        jobs["YOLO26n in ONNX Runtime, network alone"] = partial(session.run, None, ready)
        jobs["YOLO26n, predict"]()
        jobs["YOLO26n, predict at 320x320"]()
        torch.set_num_threads(threads)  # Ultralytics lowers it, which would slow it down.
    print_ratios("A 640x480 array to boxes, batch 1, 320 px", in_turns(jobs, 15, burst=8))

    small = resize(PIXELS, (320, 320))[None]
    stages = {
        "all": partial(detector, PIXELS),
        "resize": partial(resize, PIXELS, (320, 320)),
        "graph": partial(detector.runtime.run, small, detector.score),
    }
    ms = {name: 1000 * value for name, value in in_turns(stages, 20, burst=8).items()}
    print(
        f"  Our stages: resize {ms['resize']:.2f} ms, graph with NMS {ms['graph']:.2f}, "
        f"the rest {ms['all'] - ms['graph'] - ms['resize']:.2f}"
    )


def random_ssd300(path):
    torch.manual_seed(0)
    theirs = detection.ssd300_vgg16(weights_backbone=None, score_thresh=NOTHING_PASSES).eval()
    theirs.backbone.features[0].weight.data /= 100  # Or random weights would be sure of everything.
    torch.save(theirs.state_dict(), path)
    return theirs


def models(folder):
    random_ssd300(folder / "ssd300.pth")
    detectors = {name: Detector(name, device="cpu") for name in BUNDLED}
    detectors["ssd300"] = Detector(folder / "ssd300.pth", score=NOTHING_PASSES, device="cpu")
    jobs = {f"{name}, {d.runtime.name}": partial(d, PIXELS) for name, d in detectors.items()}
    print_ratios("A 640x480 array to boxes, at each model's own size", in_turns(jobs, 6, burst=3))


def ssd300(folder):
    theirs = random_ssd300(folder / "ssd300.pth")
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        ours = Detector(folder / "ssd300.pth", score=NOTHING_PASSES, device=device)
        theirs.to(device)
        for batch in (1,) if device == "cpu" else (1, 32):
            jobs = {
                f"multibox ssd300, {ours.runtime.name}": lambda d=ours, n=batch: [
                    *d.map([PIXELS] * n)
                ],
                "torchvision SSD300": partial(call_torchvision, theirs, device, batch),
            }
            print_ratios(f"SSD300, same weights, {device}, batch {batch}", in_turns(jobs, 8), batch)


def tiles(folder):
    print("\nTiling at a score of 0.01, where merging the tiles' boxes has the most to do")
    detector = Detector(device="cpu", tile=480, score=0.01)
    for side in (2048, 4096, 6144):
        mosaic = np.tile(np.asarray(PHOTO), (side // PHOTO.height, side // PHOTO.width, 1))
        seconds = in_turns({"tiled": partial(detector, mosaic)}, 1)["tiled"]
        count = len(tile_windows((side, side), (480, 480)))
        print(f"  {side} px: {seconds:.1f} s, {1000 * seconds / count:.0f} ms for each of {count}")


def start(folder):
    print("\nmultibox detect photo.jpg, in a new process, with the drawing saved")
    for model, size in (("lite", (640, 480)), ("lite", (4000, 3000)), ("base", (640, 480))):
        PHOTO.resize(size).save(folder / "photo.jpg", quality=90)
        command = "-m", "multibox", "detect", "photo.jpg", "-m", model
        runs = [measured(*command, cwd=folder) for _ in range(5)]
        seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
        print(f"  {model}, {size[0]}x{size[1]}: {seconds:.2f} s, {megabytes:.0f} MB")


def video(folder):
    print("\n720p at 30 frames a second: read, annotated and written, start-up included")
    wide = np.asarray(PHOTO.resize((1280, 1280)))
    with av.open(str(folder / "second.mp4"), "w") as out:
        stream = out.add_stream("libx264", 30, {"bf": "0"}, width=1280, height=720)
        for number in range(30):
            top = 12 * abs(number - 15)
            out.mux(
                stream.encode(av.VideoFrame.from_ndarray(wide[top : top + 720], format="rgb24"))
            )
        out.mux(stream.encode())
    for length in (5, 50):
        _repeat(folder / "second.mp4", folder / "clip.mp4", length)
        seconds, megabytes = measured("-m", "multibox", "detect", "clip.mp4", cwd=folder)
        print(
            f"  {length} s of video: {seconds:.1f} s, "
            f"{length / seconds:.2f}x as fast as it plays, {megabytes:.0f} MB"
        )


def _repeat(second, path, times):
    with av.open(str(path), "w") as out:
        for turn in range(times):
            with av.open(str(second)) as source:
                if not turn:
                    copy = out.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.size:
                        packet.pts = packet.dts = packet.pts + int(turn / packet.time_base)
                        packet.stream = copy
                        out.mux(packet)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (lite, models, ssd300, tiles, start, video)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
