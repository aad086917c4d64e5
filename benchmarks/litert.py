"""A model in ONNX Runtime, and as a float and an int8 .tflite file: accuracy and CPU time.

    python benchmarks/litert.py voc2007 lite --beside lite-int8

It exports the two files unless they are there, scores on the test split, and then times each
detector from resized pixels to boxes, in turns on one thread.
"""

import argparse
import statistics
import time
from pathlib import Path

import multibox
from multibox.metrics.voc import curves, mean_average_precision
from multibox.workflows.scoring import detect_all

TIMED_PICTURES = 100


def cpu_milliseconds(detector, picture):
    prepared = detector.prepare(picture)
    began = time.process_time()
    detector.run([prepared])
    return 1000 * (time.process_time() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("model")
    parser.add_argument("--beside", nargs="*", default=[], help="further models to time")
    parser.add_argument("--folder", type=Path, default=Path(), help="where the exports lie")
    options = parser.parse_args()

    data, name = multibox.load_dataset(options.data), Path(options.model).stem
    files = [options.folder / f"{name}{form}.tflite" for form in ("", "-int8")]
    for file, int8 in zip(files, (False, True), strict=True):
        if not file.exists():
            multibox.export(options.model, file, int8=int8, data=data)
    models = [options.model, *files, *options.beside]
    size = multibox.info(options.model).spec.size  # An export cannot follow a picture's shape.
    detectors = [multibox.Detector(model, size=size, device="cpu", threads=1) for model in models]

    samples = data.splits["test"]
    pictures = [sample.image for sample in samples[:TIMED_PICTURES]]
    turns = [[cpu_milliseconds(each, picture) for each in detectors] for picture in pictures]
    for detector, times in zip(detectors, zip(*turns, strict=True), strict=True):
        line = f"{detector.name:32} {detector.runtime.name:28} {statistics.median(times):6.1f} ms"
        if detector.name not in options.beside:
            found = list(detect_all(detector, samples, data.classes)[0].values())
            line += f"  voc07_map {mean_average_precision(curves(samples, found))[0]:.4f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
