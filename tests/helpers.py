"""Small inputs, made on the spot."""

import csv
import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image, ImageDraw

from multibox.data.dataset import Sample
from multibox.detections import Detections
from multibox.training.batches.targets import Targets

TINY_MODEL = Path(__file__).parent / "formats/format-1/finished/best.safetensors"
"""A model of 90,000 weights that finds the rectangles of `shapes_dataset` at 96x64."""
ODD_NAMES = ("<script>alert(1)</script>", "猫")


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def picture(path, size=(100, 80), **options):
    """Noise that differs from one path to the next."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(list(str(path).encode())).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).resize(size).save(path, **options)
    return path


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def voc_xml(*objects, size=(100, 80), filename=None):
    """Each object is a name and four numbers, and then perhaps more XML."""
    parts = [f"<filename>{filename}</filename>"] if filename else []
    if size:
        parts.append(f"<size><width>{size[0]}</width><height>{size[1]}</height></size>")
    for name, x0, y0, x1, y1, *more in objects:
        box = f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
        parts.append(f"<object><name>{name}</name>{''.join(more)}<bndbox>{box}</bndbox></object>")
    return "<annotation>\n" + "\n".join(parts) + "\n</annotation>"


def boxes_of(dataset, split=None):
    """By picture name, rows of class name and corners."""
    return {
        sample.name: [
            (dataset.classes[i], *box)
            for i, box in zip(sample.class_id, sample.xyxy.round(3).tolist(), strict=True)
        ]
        for sample in (dataset.splits[split] if split else dataset.samples)
    }


def kinds(dataset):
    return sorted((problem.file.name, problem.kind) for problem in dataset.problems)


def sample(boxes=(), ids=None, difficult=None, crowd=None, size=(1000, 1000)):
    xyxy = np.array(boxes, float).reshape(-1, 4)
    made = Sample.from_boxes(
        Path("x.jpg"), "x.jpg", size, xyxy, np.array(ids or [0] * len(xyxy), int)
    )
    made.difficult[:], made.crowd[:] = difficult or False, crowd or False
    return made


def found(*rows, classes=("a", "b")):
    """Each row is four corners, a confidence and a class id."""
    table = np.array(rows, float).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(int), classes)


def targets(*pictures):
    """Each picture is a list of corners as fractions. All objects are of class 0."""
    boxes = torch.zeros(len(pictures), max(1, *map(len, pictures)), 4)
    valid = torch.zeros(boxes.shape[:2], dtype=torch.bool)
    for index, rows in enumerate(pictures):
        boxes[index, : len(rows)] = torch.as_tensor(rows).reshape(-1, 4)
        valid[index, : len(rows)] = True
    return Targets(boxes, torch.zeros_like(valid).long(), valid, torch.zeros_like(valid))


def random_boxes(count, smallest=0.05, largest=0.5):
    size = smallest + (largest - smallest) * torch.rand(count, 2)
    low = torch.rand(count, 2) * (1 - size)
    return torch.cat([low, low + size], dim=1)


def shapes_picture(rng, size=(200, 120)):
    """A picture, and rows of class id and corners. One rectangle lies in each half."""
    width, height = size
    image = Image.fromarray(rng.integers(90, 160, (height, width, 3), np.uint8))
    rows = []
    for half in range(2):
        w, h, class_id = rng.integers(35, 70), rng.integers(30, 70), int(rng.integers(2))
        x, y = half * width // 2 + rng.integers(0, width // 2 - w), rng.integers(0, height - h)
        ImageDraw.Draw(image).rectangle((x, y, x + w - 1, y + h - 1), ("red", "blue")[class_id])
        rows.append((class_id, x, y, x + w, y + h))
    return image, rows


def shapes_dataset(root, names=("red", "blue"), **splits):
    rng = np.random.default_rng(0)
    write(root / "data.yaml", {"names": names, **{s: f"images/{s}" for s in splits}})
    for split, count in splits.items():
        (root / "images" / split).mkdir(parents=True)
        for index in range(count):
            image, rows = shapes_picture(rng)
            image.save(root / "images" / split / f"{split}{index}.png")
            lines = (
                f"{c} {(x0 + x1) / 400} {(y0 + y1) / 240} {(x1 - x0) / 200} {(y1 - y0) / 120}\n"
                for c, x0, y0, x1, y1 in rows
            )
            write(root / "labels" / split / f"{split}{index}.txt", "".join(lines))
    return root


def film(
    path,
    times=range(3),
    base=Fraction(1, 30),
    size=(64, 48),
    codec="libx264",
    sound=None,
    rotation=0,
):
    """Dark, with a white top left corner."""
    pixels = np.full((size[1], size[0], 3), (10, 20, 90), np.uint8)
    pixels[:16, :16] = 255
    with av.open(str(path), "w") as out:
        stream = out.add_stream(codec, Fraction(30000, 1001), width=size[0], height=size[1])
        encoder = stream.codec_context
        encoder.options = {"bf": "0"}  # With B-frames, the file would misstate a variable duration.
        encoder.pix_fmt = "yuv444p" if size[0] % 2 else "yuv420p"
        stream.time_base = encoder.time_base = base
        if rotation:
            stream.set_display_rotation(rotation)
        audio = out.add_stream(sound, 48_000, layout="mono") if sound else None
        for pts in times:
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = pts, base
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
        if audio:
            tone = (8000 * np.sin(np.arange(24_000) / 10)).astype(np.int16)
            frame = av.AudioFrame.from_ndarray(tone[None], layout="mono")
            frame.sample_rate, frame.pts = 48_000, 0
            out.mux([*audio.encode(frame), *audio.encode()])
    return path


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def log_of(run):
    with (Path(run) / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def in_two_processes(*arguments):
    """Run a script or a module under torchrun, which must succeed, and give its error output."""
    result = python(
        "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", *arguments, "--device", "cpu",
    )  # fmt: skip
    assert result.returncode == 0, result.stderr
    return result.stderr


def tiny_base(backbone="test_vit"):
    """`base` over a transformer with few and random weights, for two classes."""
    import torch
    from msgspec.structs import replace

    from multibox.model.designs import DESIGNS
    from multibox.model.network import SSD

    torch.manual_seed(0)
    features = {"type": "transformer", "backbone": backbone, "width": 32}
    spec = replace(DESIGNS["base"], features=features, classes=("red", "blue"), size=(160, 96))
    return SSD(spec).eval()
