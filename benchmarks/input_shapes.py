"""What a model gains from an input that follows the picture's shape.

python benchmarks/input_shapes.py DATA [MODEL]

Each validation picture of DATA is cut to each shape about its centre. An object stays labelled if
enough of it is left.
"""

import sys

import numpy as np

import multibox
from multibox.core.boxes import box_area, corner_scale
from multibox.data.dataset import Sample
from multibox.media.images import read_picture
from multibox.metrics.scores import in_classes, score

SHAPES = (9, 16), (3, 4), (16, 9)
MIN_LEFT = 0.3


def cut(sample, aspect):
    """The largest middle part of this aspect ratio, as a sample and as an image."""
    width, height = sample.size
    size = min(width, round(height * aspect)), min(height, round(width / aspect))
    left, top = (width - size[0]) // 2, (height - size[1]) // 2
    xyxy = (sample.xyxy - np.array([left, top, left, top])).clip(0, corner_scale(size))
    kept = (box_area(xyxy) > MIN_LEFT * box_area(sample.xyxy)) & ~sample.crowd
    image = read_picture(sample.image).image.crop((left, top, left + size[0], top + size[1]))
    return Sample.from_boxes(
        sample.image, sample.name, size, xyxy[kept], sample.class_id[kept]
    ), image


def main(data, model="lite"):
    dataset, following = multibox.load_dataset(data), multibox.Detector(model)
    fixed = multibox.Detector(model, size=following.size)
    for width, height in SHAPES:
        parts = (cut(sample, width / height) for sample in dataset.splits["val"])
        samples, images = zip(*parts, strict=True)
        for detector in (fixed, following):
            found = [in_classes(each, dataset.classes) for each in detector.for_scoring()(images)]
            scores = score(samples, found, dataset.classes, "val").to_json()
            print(
                "{}:{} at {}x{}".format(width, height, *detector.input_size(samples[0].size)),
                *(f"{name} {scores[name]:.3f}" for name in ("coco_ap", "voc07_map")),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
