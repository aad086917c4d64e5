"""Data augmentation (the paper's sections 2.2 and 3.6), on whole batches and on any device.

Zoom-out, patch, mirror and resize come down to one window per picture and one `grid_sample`.
Only the pixels are on the device. Boxes and random numbers stay on the CPU, so that nothing waits
for a GPU. The numbers come from torch's global generator, which the loop seeds for each step.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import resize_image

from multibox.core.boxes import Floats, Ints, Pixels, corner_scale
from multibox.core.spec import Size
from multibox.data.dataset import Sample
from multibox.model.boxes import covers, iou
from multibox.model.designs import IMAGENET_MEAN
from multibox.training.batches.loader import Loader
from multibox.training.batches.targets import Targets, pad_targets, to_device
from multibox.training.recipes import Augmentation

PATCH_TRIALS = 50
OVERSAMPLING = 1.4
"""Bilinear sampling aliases when it shrinks by much more, so larger pictures are filtered first."""


def augment(
    pixels: Tensor, targets: Targets, size: Size, settings: Augmentation, antialias: bool = True
) -> tuple[Tensor, Targets]:
    """From uint8 `[batch, 3, any, any]` to float `[batch, 3, height, width]` of 0 to 255."""
    if antialias and pixels.shape[-1] > OVERSAMPLING * size[0]:
        pixels = resize_image(pixels, [round(OVERSAMPLING * side) for side in size[::-1]])
    images = pixels.to(torch.float32, memory_format=torch.contiguous_format)
    if settings.colour:
        images = jitter_colour(images)
    canvas = zoom_out(targets.boxes, settings.zoom_out)
    windows = sample_patches(canvas, targets, settings) if settings.patch_ious else canvas
    mirror = (_uniform(windows, 1)[:, 0] < 0.5) & settings.mirror
    images, targets = resample(images, windows, mirror, size), crop(targets, windows, mirror)
    if settings.mosaic and len(images) >= 4:
        images, targets = mosaic(images, targets, settings.mosaic)
    return images.contiguous(memory_format=torch.channels_last), targets.trimmed()


def zoom_out(batch: Tensor, largest: float) -> Tensor:
    """`[batch, 4]` canvases around the unit picture. Half are up to `largest` times its size."""
    draw = _uniform(batch, 4)
    side = 1 + (largest - 1) * draw[:, :1] * (draw[:, 1:2] < 0.5)
    corner = (1 - side) * draw[:, 2:]
    return torch.cat([corner, corner + side], dim=-1)


def sample_patches(canvas: Tensor, targets: Targets, settings: Augmentation) -> Tensor:
    """`[batch, 4]` patches of the canvases.

    Each picture draws one of `settings.patch_ious`, and takes the first of 50 trial patches that
    overlaps some object by that much and holds some object's centre. Failing that, or on drawing
    `None`, it keeps the whole canvas. Aspect ratios are relative to the picture's, as in Caffe.
    """
    draw = _uniform(canvas, PATCH_TRIALS, 4)
    area = settings.patch_area + (1 - settings.patch_area) * draw[..., :1]
    aspect = settings.patch_aspect ** (2 * draw[..., 1:2] - 1)
    sides = torch.cat([area * aspect, area / aspect], dim=-1).sqrt()
    origin, extent = canvas[:, None, :2], canvas[:, None, 2:] - canvas[:, None, :2]
    corner = origin + (1 - sides) * draw[..., 2:] * extent
    trials = torch.cat([corner, corner + sides * extent], dim=-1)

    options = canvas.new_tensor([math.inf if x is None else x for x in settings.patch_ious])
    needed = options[(_uniform(canvas, 1) * len(options)).long()]
    # A row for each object, since most of a large batch's targets are padding.
    picture, number = targets.valid.nonzero(as_tuple=True)
    boxes, theirs = targets.boxes[picture, number, None], trials[picture]
    overlaps, holds_one = (
        torch.zeros(trials.shape[:2], dtype=torch.bool).index_add_(0, picture, by_object)
        for by_object in (iou(theirs, boxes) >= needed[picture], covers(theirs, _centres(boxes)))
    )
    empty = ~targets.valid.any(dim=1, keepdim=True)
    good = (sides <= 1).all(dim=-1) & torch.where(empty, needed <= 0, overlaps & holds_one)
    first = trials.take_along_dim(good.byte().argmax(dim=1)[:, None, None], dim=1)[:, 0]
    return torch.where(good.any(dim=1, keepdim=True), first, canvas)


def crop(targets: Targets, windows: Tensor, mirror: Tensor) -> Targets:
    """Keep the objects whose centre lies in the window, clipped and in its coordinates."""
    windows = windows[:, None]
    origin, extent = windows[..., :2], windows[..., 2:] - windows[..., :2]
    boxes = ((targets.boxes - origin.tile(2)) / extent.tile(2)).clamp(0, 1)
    x0, y0, x1, y1 = boxes.unbind(-1)
    boxes = torch.where(mirror[:, None, None], torch.stack([1 - x1, y0, 1 - x0, y1], -1), boxes)
    valid = targets.valid & covers(windows, _centres(targets.boxes))
    return targets._replace(boxes=boxes, valid=valid)


def resample(images: Tensor, windows: Tensor, mirror: Tensor, size: Size) -> Tensor:
    """Each window's pixels at `size`. Beyond the picture lies the mean colour. Spoils `images`."""

    def axis(start: Tensor, end: Tensor, cells: int) -> Tensor:
        centres = (torch.arange(cells) + 0.5) / cells
        return to_device(2 * torch.lerp(start[:, None], end[:, None], centres) - 1, images.device)

    x0, y0, x1, y1 = windows.unbind(-1)
    x = axis(torch.where(mirror, x1, x0), torch.where(mirror, x0, x1), size[0])
    y = axis(y0, y1, size[1])
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), dim=-1)
    mean = to_device(torch.tensor(IMAGENET_MEAN), images.device)[:, None, None]
    return functional.grid_sample(images.sub_(mean), grid, align_corners=False).add_(mean)


def jitter_colour(images: Tensor) -> Tensor:
    """Brightness, contrast, saturation and hue, each half of the time, as one affine map."""
    draw = (2 * _uniform(images, 4, 1, 1) - 1) * (_uniform(images, 4, 1, 1) < 0.5)
    brightness, contrast, saturation, hue = draw.unbind(1)
    grey = torch.full((3, 3), 1 / 3)
    chroma = torch.eye(3) - grey
    quarter_turn = torch.tensor([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    angle = math.radians(18) * hue
    turned = angle.cos() * chroma + angle.sin() * quarter_turn
    gain = 1 + contrast / 2
    matrix = to_device(gain * (grey + (1 + saturation / 2) * turned), images.device)
    offset = to_device(32 * brightness + 128 * (1 - gain), images.device)
    return matrix.bmm(images.flatten(2)).add_(offset).clamp_(0, 255).view_as(images)


def mosaic(images: Tensor, targets: Targets, share: float) -> tuple[Tensor, Targets]:
    """Replace the first `share` of the batch by grids of four of its pictures at half size.

    It shows small objects as a zoom-out does, but spends no arithmetic on an empty canvas.
    """
    batch, _, height, width = images.shape
    count = round(share * batch)
    # Rolled, so that the pictures that are replaced still appear in a grid.
    sources = (torch.arange(count)[:, None] + count * torch.arange(4)) % batch
    tiles = images[to_device(sources, images.device)].unflatten(1, (2, 2)).permute(0, 3, 1, 4, 2, 5)
    grids = functional.avg_pool2d(tiles.reshape(count, 3, 2 * height, 2 * width), 2)
    shift = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]]).tile(2)[:, None]
    tiled = targets.with_objects(field[sources] for field in targets.objects)
    tiled = tiled._replace(boxes=(tiled.boxes + shift) / 2)
    targets = targets.with_objects(
        torch.cat([four.flatten(1, 2), torch.cat([one, *[torch.zeros_like(one)] * 3], 1)[count:]])
        for four, one in zip(tiled.objects, targets.objects, strict=True)
    )
    if (unlabelled := targets.unlabelled) is not None:
        in_any_tile = unlabelled[sources].any(dim=1)
        targets = targets._replace(unlabelled=torch.cat([in_any_tile, unlabelled[count:]]))
    return torch.cat([grids, images[count:]]), targets


def _uniform(batch: Tensor, *shape: int) -> Tensor:
    return torch.rand(len(batch), *shape)


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


class Example(NamedTuple):
    """An augmented image, with its boxes in its own pixels."""

    pixels: Pixels
    xyxy: Floats
    class_id: Ints


def augmented_examples(
    samples: Sequence[Sample], size: Size, settings: Augmentation
) -> list[Example]:
    """Augment each sample once, for people to look at. The result is the same every time."""
    [(pixels, _)] = Loader(samples, size, cache_bytes=0).batches([range(len(samples))])
    labelled = [replace(sample, unlabelled=()) for sample in samples]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        images, targets = augment(pixels, pad_targets(labelled, 0), size, settings)
    pictures = images.permute(0, 2, 3, 1).round().clamp(0, 255).byte().numpy()
    rows = zip(pictures, targets.boxes, targets.class_id, targets.valid, strict=True)
    return [
        Example(picture, boxes[valid].numpy() * corner_scale(size), class_id[valid].numpy())
        for picture, boxes, class_id, valid in rows
    ]
