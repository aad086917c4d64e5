"""Writes a data set, with its pictures and splits, in another format."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from warnings import catch_warnings

from PIL import Image

from multibox.core.errors import MultiboxError
from multibox.core.files import StrPath, is_free, numbered, safe_name
from multibox.core.progress import track
from multibox.data.dataset import Dataset, Sample
from multibox.data.formats import WRITERS, Writer
from multibox.data.formats.voc import whole_pixels
from multibox.data.provenance import save_provenance
from multibox.media.images import read_header, read_picture

COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
SHOWN_FORMATS = ("JPEG", "MPO", "PNG", "BMP", "WEBP")


def writer_for(format: str) -> Writer:
    """Return the writer of a format, and refuse a format that cannot be written."""
    if format not in WRITERS:
        raise MultiboxError(f"cannot write {format!r}. Choose from: {', '.join(WRITERS)}.")
    return WRITERS[format]


def save_dataset(dataset: Dataset, out: StrPath, format: str) -> list[str]:
    """Write to a new folder, and return what the format loses.

    The formats are `voc`, `coco`, `yolo`, `csv`, `labelme` and `label-studio`.
    """
    out, writer = Path(out), writer_for(format)
    if not is_free(out):
        raise MultiboxError(f"{out} already holds files. Name a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    stems: set[str] = set()
    splits, left_out = {}, 0
    for split, samples in dataset.splits.items():
        # No format can say that a picture lacks a box, so its object would become background.
        whole = [s for s in samples if not s.unlabelled or dataset.parts]
        left_out += len(samples) - len(whole)
        folder = out / writer.pictures.format(split=split)
        splits[split] = list(copy_pictures(whole, folder, stems, to_show=bool(writer.proposals)))
    written = replace(dataset, splits=splits)
    writer.write(written, out)
    if format != "labelme":
        save_provenance(written.samples, written.classes, out)
    losses = _losses(written, format) | {"pictures that lack a box, which are left out": left_out}
    return [f"{what}: {count:,}" for what, count in losses.items() if count]


def _losses(dataset: Dataset, format: str) -> dict[str, int]:
    """Count what the format cannot hold, by kind."""
    samples, losses = dataset.samples, {}
    crowds = sum(int(s.crowd.sum()) for s in samples)
    if format == "voc":
        moved = ((abs(whole_pixels(s) - s.xyxy) > 0.01).any(axis=1) for s in samples)
        losses["crowds, which become difficult objects"] = crowds
        losses["fractions of a pixel, so boxes are rounded"] = sum(int(m.sum()) for m in moved)
    if format in ("yolo", "label-studio"):
        losses["crowds, which are left out"] = crowds
        losses["the difficult flag, on objects"] = sum(int(s.difficult.sum()) for s in samples)
    if format not in ("coco", "yolo"):
        names = [dataset.classes[i] for i in sorted({i for s in samples for i in s.class_id})]
        losses["classes that have no boxes"] = len(dataset.classes) - len(names)
        if names != sorted(names, key=str.casefold):
            losses["the order of classes"] = len(names)
    if format != "coco":
        losses["COCO's ids and areas, for classes"] = len(dataset.class_source_ids)
    partly_labelled = sum(bool(sample.unlabelled) for sample in samples)
    return losses | {"which classes a joined set does not label, on pictures": partly_labelled}


def copy_pictures(
    samples: list[Sample], folder: Path, stems: set[str], to_show: bool = True
) -> Iterator[Sample]:
    """Copy pictures into one flat folder, as labelling tools expect, with no stem used twice.

    `stems` holds those that are taken, in lower case, and gains the new ones. With `to_show`, every
    copy is one that a browser or a labelling tool can show.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for sample in track(samples, "Copying pictures", len(samples)):
        copy = copy_picture(sample.image, sample.name, folder, stems, to_show)
        yield replace(sample, image=copy, name=copy.name)


def copy_picture(
    file: Path, name: str, folder: Path, stems: set[str], to_show: bool = True
) -> Path:
    """Copy one picture as `copy_pictures` does, under a name that is made from `name`."""
    path, present = PurePosixPath(name), file.exists()
    redrawn = _suffix_to_redraw(file, to_show) if present else None
    wanted = Path(safe_name(str(path.with_suffix(""))) + (redrawn or path.suffix))
    copy = folder / next(each for each in numbered(wanted) if each.stem.casefold() not in stems)
    stems.add(copy.stem.casefold())
    if redrawn:
        read_picture(file).image.save(copy, quality=95)
    elif present:
        shutil.copyfile(file, copy)
    return copy


def _suffix_to_redraw(file: Path, to_show: bool) -> str | None:
    """Return the suffix of an upright 8-bit RGB copy, or `None` if the file will do as it is."""
    header, suffix = read_header(file), file.suffix.lower()
    # Many tools ignore EXIF rotation or cannot open HEIC, and would misplace the boxes.
    if suffix not in COMMON_SUFFIXES or header.orientation != 1:
        return ".jpg"
    if not to_show:
        return None
    if header.deep or suffix in (".tif", ".tiff"):
        return ".png"
    with suppress(OSError), catch_warnings(action="ignore"), Image.open(file) as image:
        if image.format in SHOWN_FORMATS and image.mode != "CMYK":
            return None
    return ".jpg"
