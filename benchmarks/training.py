"""Training speed, data loading included: python benchmarks/training.py DATA [lite|ssd300|memory]

Each trainer takes turns of a few steps on the same pictures, with its own loader and its own
default augmentation. All start without pretrained weights, which makes no difference to speed.
"""

import os
import sys
import tempfile
from itertools import chain, count, repeat
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from PIL import Image
from timing import in_turns, measured, print_ratios, ultralytics_or_none
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.models import detection
from torchvision.transforms import v2

from multibox import Dataset, load_dataset, save_dataset
from multibox.core.memory import reuse_freed_memory
from multibox.core.threads import cores
from multibox.model.designs import DESIGNS
from multibox.model.devices import pick_device
from multibox.model.network import SSD
from multibox.training.batches.loader import Loader, stored_size
from multibox.training.batches.sampling import shuffled_batches
from multibox.training.distributed import ProcessGroup
from multibox.training.learner import Learner
from multibox.training.options import TrainOptions
from multibox.training.recipes import LARGE_DATA, choose_recipe

DEVICE = pick_device()
ON_GPU = DEVICE.type == "cuda"
WORKERS = 8 if ON_GPU else 0
PICTURES = 512


def ours(name, data, batch, **changes):
    """At the full input size all along, where a real CPU run starts smaller."""
    spec, samples = replace(DESIGNS[name], classes=tuple(data.classes)), data.samples
    recipe = choose_recipe(spec, LARGE_DATA, ProcessGroup(DEVICE), TrainOptions(batch=batch))
    learner = Learner(SSD(spec), replace(recipe, first_scale=1, **changes), ProcessGroup(DEVICE))
    loader = Loader(samples, stored_size(spec.size, len(samples), 2**30), 2**30, threads=cores())
    batches, steps = loader.batches(shuffled_batches(np.ones(len(samples)), batch, 0, 0)), count()

    def step():
        pixels, chosen = next(batches)
        learner.step(pixels, loader.targets(chosen, len(spec.classes)), next(steps), 0.5)[
            "conf"
        ].item()

    return step


class TorchvisionData(torch.utils.data.Dataset):
    """With the augmentation of torchvision's reference recipe for SSDLite."""

    def __init__(self, samples):
        self.samples = samples
        self.transform = v2.Compose(
            [
                v2.RandomIoUCrop(),
                v2.RandomHorizontalFlip(),
                v2.ToImage(),
                v2.ToDtype(torch.float32, scale=True),
                v2.SanitizeBoundingBoxes(),
            ]
        )

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        sample = self.samples[index]
        corners = torch.tensor(sample.xyxy).float()
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=sample.size[::-1])
        target = {"boxes": boxes, "labels": torch.tensor(sample.class_id) + 1}
        return self.transform(Image.open(sample.image).convert("RGB"), target)


def torchvision(build, data, batch):
    model = build(weights_backbone=None, num_classes=len(data.classes) + 1).to(DEVICE).train()
    optimizer = torch.optim.SGD(model.parameters(), 1e-5, momentum=0.9)
    options = {"shuffle": True, "drop_last": True, "num_workers": WORKERS, "collate_fn": list}
    batches = chain.from_iterable(
        repeat(DataLoader(TorchvisionData(data.samples), batch, **options))
    )

    def step():
        rows = next(batches)
        images = [image.to(DEVICE) for image, _ in rows]
        targets = [{key: value.to(DEVICE) for key, value in target.items()} for _, target in rows]
        descend(sum(model(images, targets).values()), optimizer)

    return step


def yolo(ultralytics, data, batch, folder):
    """Its own trainer's model, loader and loss, stepped from here so that it can take turns."""
    from ultralytics.models.yolo.detect import DetectionTrainer

    threads = torch.get_num_threads()
    save_dataset(
        Dataset(folder, "", data.classes, {"train": data.samples, "val": data.samples[:2]}),
        folder / "yolo",
        "yolo",
    )
    settings = {"model": "yolo26n.yaml", "data": str(folder / "yolo/data.yaml"), "imgsz": 320}
    quiet = {"project": str(folder), "plots": False, "amp": False, "verbose": False}
    trainer = DetectionTrainer(
        overrides={**settings, **quiet, "batch": batch, "device": str(DEVICE)}
    )
    trainer._setup_train()
    torch.set_num_threads(threads)  # Ultralytics lowers it, which would slow it down.
    batches = chain.from_iterable(repeat(trainer.train_loader))
    optimizer = torch.optim.SGD(trainer.model.train().parameters(), 1e-5, momentum=0.9)

    def step():
        descend(trainer.model(trainer.preprocess_batch(next(batches)))[0].sum(), optimizer)

    return step


def descend(loss, optimizer):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    loss.item()


def lite(data, folder):
    """16 is Ultralytics' default batch, and 32 is ours on data this large."""
    for batch in (16, 32):
        (folder / str(batch)).mkdir()
        lite_at(data, folder / str(batch), batch)


def lite_at(data, folder, batch):
    jobs = {
        "multibox lite": ours("lite", data, batch),
        "multibox lite, nothing frozen": ours("lite", data, batch, frozen_stride=0),
        "torchvision SSDLite": torchvision(detection.ssdlite320_mobilenet_v3_large, data, batch),
    }
    if ultralytics := ultralytics_or_none(folder):
        jobs["YOLO26n"] = yolo(ultralytics, data, batch, folder)
    print_ratios(f"A training step on {DEVICE}, 320 px, batch {batch}", in_turns(jobs, 6), batch)


def ssd300(data, folder):
    batch = 32 if ON_GPU else 2
    jobs = {
        "multibox ssd300": ours("ssd300", data, batch),
        "torchvision SSD300": torchvision(detection.ssd300_vgg16, data, batch),
    }
    print_ratios(
        f"A training step on {DEVICE}, batch {batch}", in_turns(jobs, 3, 1 + 19 * ON_GPU), batch
    )


MEMORY_RUN = """
import sys, dataclasses, multibox
from multibox.training.batches.loader import Loader
data = multibox.load_dataset(sys.argv[1])
train = [dataclasses.replace(s, name=f"{i}/{s.name}") for i in range(int(sys.argv[2])) for s in data.splits["train"]]
create = Loader.__init__
def filled(self, *arguments, **options):
    create(self, *arguments, **options)
    self._cache.fill(1)
Loader.__init__ = filled
data = dataclasses.replace(data, splits={"train": train, "val": data.splits.get("test", train)[:200]})
multibox.train(data, epochs=384 / len(train), device="cpu")
"""  # noqa: E501


def memory(data, folder):
    """A short, whole run with every page of its picture caches in use, as after an epoch."""
    print("\nPeak memory of multibox train")
    for times in (1, 10):
        _, megabytes = measured("-c", MEMORY_RUN, os.path.abspath(data.source), times, cwd=folder)
        print(f"  the training split {times} times over: {megabytes:.0f} MB")


if __name__ == "__main__":
    reuse_freed_memory()  # As the command line does. The peers gain from it too.
    whole = load_dataset(sys.argv[1])
    some = [sample for sample in whole.splits["train"] if len(sample.xyxy)][:PICTURES]
    parts = {part.__name__: part for part in (lite, ssd300, memory)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[2:] or parts:
            parts[name](Dataset(whole.source, "", whole.classes, {"train": some}), Path(scratch))
