"""`multibox label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import multibox
from multibox.cli.options import Device
from multibox.cli.tables import print_table
from multibox.core.errors import shell_words
from multibox.core.progress import log
from multibox.labelling import DEFAULT_LABELLER, DEFAULT_SCORE


def label(
    photos: Annotated[list[str], Argument(help="Folders, pictures or globs.")],
    classes: Annotated[str, Option(help='What to look for, in English: "raccoon,hard hat".')],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="A new folder, or a draft to update. Default: draft."),
    ] = None,
    to: Annotated[
        str | None,
        Option(
            metavar="FORMAT", help="labelme (the default), label-studio, voc, coco, yolo or csv."
        ),
    ] = None,
    score: Annotated[
        str, Option(help="The threshold for a label, or one by class as cat=0.1,dog=0.2.")
    ] = str(DEFAULT_SCORE),
    model: Annotated[
        str, Option("--model", "-m", help="A zero-shot detector on huggingface.co, or its folder.")
    ] = DEFAULT_LABELLER,
    device: Device = None,
) -> None:
    """Make a model-labelled data set from photos and the names of their objects.

    \b
    Examples:
      multibox label photos --classes "raccoon,hard hat"
      multibox label photos --classes raccoon --score 0.1 --to yolo --out draft
    """
    try:
        draft = multibox.label(
            photos, classes, out=out, to=to, score=score, model=model, device=device
        )
    except KeyboardInterrupt:
        log.info("Stopped. The answers so far are kept: run the same command to go on.")
        raise Exit(130) from None
    rows = ((name, tally.labels, tally.doubts) for name, tally in draft.classes.items())
    print_table(("class", "labels", "doubts"), rows)
    kept = f", {draft.corrected:,} kept as you corrected them" if draft.corrected else ""
    print(
        f"\nPictures: {len(draft.labelled):,} labelled, {len(draft.empty):,} empty, "
        f"{len(draft.unsure):,} unsure{kept}"
    )
    print(f"The model-labelled draft is in {draft.folder}. Open {draft.page} to look it over.")
    if draft.labelled or draft.corrected:
        print("Correct it, and then:", shell_words("multibox", "train", draft.folder))
    if draft.failures:
        log.error("%d of the pictures could not be read", len(draft.failures))
        raise Exit(1)
