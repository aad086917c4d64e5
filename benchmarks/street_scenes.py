"""Makes videos of people who pass one another, with their true tracks, to tune the tracker on.

    pip install opencv-python-headless
    python benchmarks/street_scenes.py coco-part scenes
    python benchmarks/tracking.py scenes lite

People are cut out of a data set's training pictures with GrabCut, and walk over its pictures of
empty streets. So the detector is the real one, and errs as it does where people hide one another.
The scenes differ in the camera's height, its frame rate and whether it moves. As in MOTChallenge's
files, a hidden person keeps a label.
"""

import sys
from itertools import islice, product
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

import multibox
from multibox.core.boxes import pairwise_intersection

WIDTH, HEIGHT, FOCAL = 640, 480, 700
SECONDS, PEOPLE, CUT_OUTS = 8, 14, 50


def cut_outs(samples, person):
    """Upright people who stand clear of others, and are still seen as such when cut out."""
    detector = multibox.Detector("base", classes="person", score=0.75)
    for sample in samples:
        for row in np.flatnonzero(sample.class_id == person):
            box = sample.xyxy[row].astype(int)
            x0, y0, x1, y1 = box.tolist()
            people = sample.xyxy[sample.class_id == person]
            is_alone = (pairwise_intersection(box[None], people) > 0).sum() == 1
            is_whole = min(*box[:2], *(sample.size - box[2:])) > 3
            if not (is_alone and is_whole and y1 - y0 > max(140, 2.4 * (x1 - x0))):
                continue
            around = (x0 - 20, y0 - 20, x1 + 20, y1 + 20)
            pixels = np.array(Image.open(sample.image).convert("RGB").crop(around))
            mask, inner = np.zeros(pixels.shape[:2], np.uint8), (20, 20, x1 - x0, y1 - y0)
            cv2.grabCut(pixels, mask, inner, None, None, 3, cv2.GC_INIT_WITH_RECT)
            figure = Image.fromarray(np.dstack([pixels, mask % 2 * 255]))
            alone = Image.alpha_composite(Image.new("RGBA", figure.size, "grey"), figure)
            figure = figure.crop(figure.getbbox())
            if figure.height > max(0.9 * (y1 - y0), 2.2 * figure.width) and len(detector(alone)):
                yield figure


def walking(figure, height, stride):
    """The figure at that height, with its legs spread by `stride`, from 0 to 1."""
    pixels = np.array(figure.resize((max(height * figure.width // figure.height, 1), height)))
    down, across = np.mgrid[:height, :height].astype(np.float32)
    spread = 1 + 1.6 * stride * (2 * down / height - 1).clip(0)
    across = (across - height / 2) / spread + pixels.shape[1] / 2
    wide = Image.fromarray(cv2.remap(pixels, across.astype(np.float32), down, cv2.INTER_LINEAR))
    return wide.crop(wide.getbbox())


def scene(random, figures, background, elevation, rate, moving):
    """Yield each frame with its rows of id, x, y, width and height. Lengths are in metres."""
    figures = [figures[i] for i in random.choice(len(figures), PEOPLE, replace=False)]
    tall, phase = random.normal(1.72, 0.08, PEOPLE), random.uniform(0, np.pi, PEOPLE)
    heading = random.choice([0, np.pi], PEOPLE) + random.normal(0, 0.45, PEOPLE)
    speed = random.normal(1.3, 0.25, PEOPLE) * (random.random(PEOPLE) > 0.12)
    depth = random.uniform(5, 13, PEOPLE) + 4 * moving + elevation - 1.5
    early = random.uniform(0, SECONDS, PEOPLE) * speed * np.cos(heading)
    across = random.uniform(-0.35, 0.35, PEOPLE) * depth - early
    horizon = 260 - 55 * elevation
    background = background.resize((2 * WIDTH, HEIGHT + 40))
    for time in np.arange(SECONDS * rate) / rate:
        heading += random.normal(0, 0.25 / rate**0.5, PEOPLE)
        across += speed * np.cos(heading) / rate
        depth += (speed * np.sin(heading) - moving) / rate
        pan = moving * (110 * np.sin(0.9 * time) + 7 * np.sin(5.6 * time))
        bob = moving * 5 * np.sin(11.3 * time)
        left, top = round(WIDTH / 2 - pan), round(20 - bob)
        frame, rows = background.crop((left, top, left + WIDTH, top + HEIGHT)), []
        for i in (i for i in np.argsort(-depth) if depth[i] > 3):
            scale = FOCAL / depth[i]
            stride = abs(np.sin(5.6 * time + phase[i]) * np.cos(heading[i])) * (speed[i] > 0)
            figure = walking(figures[i], round(tall[i] * scale), stride)
            x = round(WIDTH / 2 + pan + across[i] * scale - figure.width / 2)
            y = round(horizon + bob + elevation * scale - figure.height)
            frame.paste(figure, (x, y), figure)
            x0, y0 = max(x, 0), max(y, 0)
            x1, y1 = min(x + figure.width, WIDTH), min(y + figure.height, HEIGHT)
            if x1 - x0 > figure.width / 3 and y1 - y0 > figure.height / 3:
                rows.append((i + 1, x0, y0, x1 - x0, y1 - y0))
        yield frame, rows


def save(frames, rate, path):
    truth = []
    with av.open(path, "w") as out:
        stream = out.add_stream("libx264", rate, {"preset": "veryfast"}, width=WIDTH, height=HEIGHT)
        for number, (frame, rows) in enumerate(frames, 1):
            out.mux(stream.encode(av.VideoFrame.from_image(frame)))
            truth += [(number, *row) for row in rows]
        out.mux(stream.encode())
    np.savetxt(path.with_suffix(".gt.txt"), truth, "%d", ",")


if __name__ == "__main__":
    data, folder = multibox.load_dataset(sys.argv[1]), Path(sys.argv[2])
    samples = [sample for sample in data.splits["train"] if min(sample.size) > 320]
    person, street = data.classes.index("person"), data.classes.index("traffic light")
    figures = list(islice(cut_outs(samples, person), CUT_OUTS))
    empty = [s.image for s in samples if street in s.class_id and person not in s.class_id]
    print(f"{len(figures)} people and {len(empty)} streets")
    random = np.random.default_rng(0)
    folder.mkdir()
    for elevation, rate, moving, take in product((1.5, 3), (10, 25), (0, 1), (1, 2, 3)):
        background = Image.open(random.choice(empty)).convert("RGB")
        name = f"{'moving' if moving else 'fixed'}-{elevation}m-{rate}fps-{take}.mp4"
        save(scene(random, figures, background, elevation, rate, moving), rate, folder / name)
