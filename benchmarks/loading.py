"""Reading and checking labels: python benchmarks/loading.py [DATA]"""

import io
import json
import random
import sys
import tempfile
from pathlib import Path

from PIL import Image
from timing import measured

COCO_PICTURES, BOXES_PER_PICTURE = 120_000, 860_000 / 120_000


def made_up_coco(folder, pictures):
    """Each box has a polygon of 24 points, as COCO's do, and each picture is a small JPEG file."""
    rng, jpeg = random.Random(0), io.BytesIO()
    Image.new("RGB", (320, 240)).save(jpeg, "jpeg")
    (folder / "data/pictures").mkdir(parents=True)
    (folder / "labels").mkdir()
    images = [
        {"id": i, "file_name": f"{i}.jpg", "width": 320, "height": 240} for i in range(pictures)
    ]
    for image in images:
        (folder / "data/pictures" / image["file_name"]).write_bytes(jpeg.getvalue())
    polygon = [[round(rng.uniform(0, 240), 2) for _ in range(48)]]
    boxes = [
        {
            "id": i,
            "image_id": rng.randrange(pictures),
            "category_id": rng.randrange(80),
            "bbox": [round(rng.uniform(5, 120), 2) for _ in range(4)],
            "area": 100.0,
            "iscrowd": 0,
            "segmentation": polygon,
        }
        for i in range(round(pictures * BOXES_PER_PICTURE))
    ]
    categories = [{"id": i, "name": f"class {i}"} for i in range(80)]
    content = {"images": images, "annotations": boxes, "categories": categories}
    (folder / "labels/coco.json").write_text(json.dumps(content))


if __name__ == "__main__":
    for data in sys.argv[1:]:
        print(
            "multibox check {}: {:.1f} s, {:.0f} MB".format(
                data, *measured("-m", "multibox", "check", data)
            )
        )
    for count in (COCO_PICTURES // 4, COCO_PICTURES):
        with tempfile.TemporaryDirectory() as scratch:
            made_up_coco(Path(scratch), count)
            for what, images in (("labels alone", None), ("with pictures", "data/pictures")):
                code = f"import multibox; multibox.load_dataset('labels/coco.json', {images!r})"
                seconds, megabytes = measured("-c", code, cwd=scratch)
                print(f"COCO of {count:,}, {what}: {seconds:.1f} s, {megabytes:.0f} MB")
