"""Pixels to boxes, beside other detectors: python benchmarks/inference.py [PART...]

The parts are bundled and ssd300. Peers have random weights, and a score threshold so high that they
have no NMS work to do.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import in_turns, print_ratios, ultralytics_or_none
from torchvision.models import detection
from torchvision.transforms.functional import to_tensor

from multibox import Detector
from multibox.backends.onnx.session import open_session
from multibox.media.images.resize import resize
from multibox.model.weights.locate import SAMPLE_PHOTO

PHOTO = Image.open(SAMPLE_PHOTO).convert("RGB")
PIXELS = np.array(PHOTO.resize((640, 480)))
NOTHING_PASSES = 0.99


@torch.inference_mode()
def call_torchvision(model, device="cpu", batch=1):
    return [each["boxes"].cpu() for each in model([to_tensor(PIXELS).to(device)] * batch)]


def bundled(folder):
    detector = Detector(device="cpu")
    ssdlite = detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, score_thresh=NOTHING_PASSES
    )
    jobs = {
        "lite": partial(detector, PIXELS),
        "lite at 320 px": partial(Detector(size=320, device="cpu"), PIXELS),
        "lite-int8": partial(Detector("lite-int8"), PIXELS),
        "lite-int8 at 320 px": partial(Detector("lite-int8", size=320), PIXELS),
        "base": partial(Detector("base", device="cpu"), PIXELS),
        "classic": partial(Detector("classic", device="cpu"), PIXELS),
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
        full = ultralytics.YOLO(folder / "yolo26n.pt")
        jobs["YOLO26n, predict at 640 px"] = partial(
            full.predict, PIXELS, **options | {"imgsz": 640}
        )
        for job in jobs.values():
            job()
        torch.set_num_threads(threads)  # Ultralytics lowers it, which would slow it down.
    print_ratios("A 640x480 array to boxes, batch 1", in_turns(jobs, 15, burst=8))

    small = resize(PIXELS, detector.size)[None]
    stages = {
        "all": partial(detector, PIXELS),
        "resize": partial(resize, PIXELS, detector.size),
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


if __name__ == "__main__":
    parts = {part.__name__: part for part in (bundled, ssd300)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
