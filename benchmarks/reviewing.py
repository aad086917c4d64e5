"""The CPU time that `multibox review` takes to open a draft and to move on, by its size.

    python benchmarks/reviewing.py [--counts 100,10000] [--steps 20]

Each picture is the sample photo, and the requests are those of the page. `photos` is a new folder
with no labels, and `draft` gives every picture five model's boxes. To move on is to confirm a
picture, update the counts, and fetch the next picture with its boxes.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from http.client import HTTPConnection
from pathlib import Path

import psutil

from multibox.labelling.editing import DraftBox, open_draft
from multibox.labelling.label_file import LabelFile
from multibox.media.images import read_header
from multibox.model.weights.locate import SAMPLE_PHOTO


def make(folder, count, labelled):
    folder.mkdir()
    photo, size = shutil.copy(SAMPLE_PHOTO, folder.parent), read_header(SAMPLE_PHOTO).size
    boxes = [DraftBox("cat", (50 * i, 20, 50 * i + 40, 90), 0.9 - i / 10, i > 3) for i in range(5)]
    for index in range(count):
        os.link(photo, folder / f"{index}.jpg")
        if labelled:
            labels = LabelFile.new(f"{index}.jpg", size, "lite").with_boxes(boxes, "model")
            (folder / f"{index}.json").write_bytes(labels.encoded())
    if labelled:
        open_draft(folder)  # As `label` does, this caches a summary of the label files.


def measure(folder, steps):
    """Return the server's CPU seconds up to the first picture, and then for each further one."""
    command = [
        sys.executable,
        "-m",
        "multibox",
        "review",
        folder,
        "--classes",
        "cat",
        "--port",
        "0",
    ]
    with subprocess.Popen(command, cwd=folder.parent, stdout=subprocess.PIPE, text=True) as server:
        address, seen = re.search(r"//([\d.]+:\d+)", server.stdout.readline())[1], []

        def ask(action, **question):
            connection = HTTPConnection(address)
            connection.request("POST", f"/api/{action}", json.dumps(question))
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return response.read() if action == "image" else json.load(response)

        def fetch():
            ask("summary")
            seen.append(ask("next", seen=seen)["name"])
            ask("image", name=seen[-1])
            return ask("read", name=seen[-1])

        def seconds():
            return sum(psutil.Process(server.pid).cpu_times()[:2])

        try:
            picture, opened = fetch(), seconds()
            for _ in range(steps):
                ask("save", **picture, confirmed=True)
                picture = fetch()
            return opened, (seconds() - opened) / steps
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", default="100,10000")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    for kind in ("photos", "draft"):
        for count in map(int, options.counts.split(",")):
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["MULTIBOX_CACHE"] = scratch
                make(folder := Path(scratch, kind), count, labelled=kind == "draft")
                opened, step = measure(folder, options.steps)
            print(f"{kind} {count:>7,}: opens in {opened:.2f} s, moves on in {1000 * step:.0f} ms")


if __name__ == "__main__":
    main()
