"""Give `coco-part` a validation list of pictures at their original size.

    python tools/split_coco_part.py coco-part

Nine in ten of its training pictures are small copies. Validating on those would hide what a larger
input gains, and would calibrate scores on pictures unlike a user's. Run it once: it writes
`train.txt` and `val.txt` into the folder, and points `data.yaml` at them.
"""

import sys
from pathlib import Path

import yaml

from multibox import load_dataset
from multibox.data.splits import choose_holdout

PICTURES = 600
MIN_SIDE = 400

folder = Path(sys.argv[1]).resolve()
splits = load_dataset(folder).splits
if "val" in splits:
    sys.exit(f"{folder} has a validation split already.")
held = set(choose_holdout([s for s in splits["train"] if max(s.size) > MIN_SIDE], PICTURES))
config = yaml.safe_load((folder / "data.yaml").read_text())
for split in ("train", "val"):
    samples = [s for s in splits["train"] if (s in held) == (split == "val")]
    lines = (f"./{s.image.relative_to(folder).as_posix()}\n" for s in samples)
    (folder / f"{split}.txt").write_text("".join(lines))
    config[split] = f"{split}.txt"
(folder / "data.yaml").write_text(yaml.safe_dump(config))
