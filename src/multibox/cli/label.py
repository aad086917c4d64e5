"""`multibox label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import multibox
from multibox.cli.options import Device
from multibox.cli.tables import print_table
from multibox.core.errors import shell_words
from multibox.core.progress import log
from multibox.labelling import DEFAULT_LABELLER, ZERO_SHOT_SCORE


def label(
    photos: Annotated[list[str], Argument(help="Folders, pictures or globs, or a draft.")],
    classes: Annotated[
        str | None,
        Option(help='What to look for: "raccoon,hard hat". Default: as in the draft or the model.'),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="A new folder or a draft. Default: these photos' draft."),
    ] = None,
    to: Annotated[
        str | None,
        Option(
            metavar="FORMAT", help="labelme (the default), label-studio, voc, coco, yolo or csv."
        ),
    ] = None,
    score: Annotated[
        str | None,
        Option(
            help="The threshold for a label, or one by class as cat=0.1,dog=0.2. "
            f"Default: the model's own, or {ZERO_SHOT_SCORE} for a zero-shot detector."
        ),
    ] = None,
    model: Annotated[
        str, Option("--model", "-m", help="Any multibox model, or a zero-shot detector.")
    ] = DEFAULT_LABELLER,
    device: Device = None,
) -> None:
    """Make a model-labelled data set from photos, with your own model or from words.

    \b
    Examples:
      multibox label photos -m runs/first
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
    rows = ((name, counts.labels, counts.doubts) for name, counts in draft.classes.items())
    print_table(("class", "labels", "doubts"), rows)
    kept = f", {draft.corrected:,} kept as you corrected them" if draft.corrected else ""
    print(
        f"\nPictures: {len(draft.labelled):,} labelled, {len(draft.empty):,} empty, "
        f"{len(draft.unsure):,} unsure{kept}"
    )
    print(f"The model-labelled draft is in {draft.folder}.")
    if draft.unsure:
        print("Unsure pictures are left out of training until you confirm them.")
    if draft.format == "labelme":
        print("Correct the doubtful ones first:", shell_words("multibox", "review", draft.folder))
    elif draft.format == "label-studio":
        print("Correct them in Label Studio, and submit the predictions for the unsure pictures.")
    elif draft.unsure:
        print(f"They are in {draft.folder / 'unsure'}; --to labelme keeps their boxes for review.")
    if draft.labelled or draft.corrected:
        print("Then train on it:", shell_words("multibox", "train", draft.folder))
    if draft.failures:
        log.error("%d of the pictures or folders could not be read", len(draft.failures))
        raise Exit(1)
