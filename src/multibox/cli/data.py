"""`multibox check` and `multibox convert`."""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import multibox
from multibox.cli.options import (
    MODEL_HELP,
    Data,
    Images,
    InputSize,
    Json,
    LabelFormatOption,
    SeveralData,
    parse_size,
)
from multibox.cli.tables import print_table
from multibox.core.progress import log

if TYPE_CHECKING:
    from multibox.data.dataset import Problem
    from multibox.metrics.suspects import Suspect

PROBLEMS_PRINTED = 5
"""At most so many problems of each kind are printed."""
ERRORS_PRINTED = 100
"""Labels that cannot be read must all be mended, so more of them are shown."""
SUSPECTS_PRINTED = 10


def check(
    data: SeveralData,
    as_json: Json = False,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="A folder for a page with every problem, charts and samples."),
    ] = None,
    model: Annotated[
        str | None, Option("--model", "-m", help=f"Look for wrong labels with it. {MODEL_HELP}")
    ] = None,
    size: InputSize = None,
    images: Images = None,
    format: LabelFormatOption = None,
) -> None:
    """Show a data set's splits, classes and problems. Fails where training could not go on.

    \b
    Examples:
      multibox check cells
      multibox check cells --out checked
      multibox check cells -m runs/cells --out checked
    """
    outcome = multibox.check(
        data, model, size=parse_size(size), out=out, images=images, format=format
    )
    facts, checked = outcome.to_json(), outcome.dataset
    if as_json:
        print(json.dumps(facts))
    else:
        print(
            f"{', '.join(map(str, data))}: {checked.format}, {len(checked.classes)} classes",
            *checked.notes,
            "",
            sep="\n",
        )
        splits = facts["splits"].values()
        rows = [(name, *(split["boxes"][name] for split in splits)) for name in checked.classes]
        if splits:
            pictures = ("(pictures)", *(split["pictures"] for split in splits))
            print_table(("boxes", *facts["splits"]), [*rows, pictures])
        for sentence in outcome.class_gaps:
            print(f"\n{sentence}")
        _print_problems(checked.problems, saved=bool(out))
        if side := facts["median_object_side"]:
            width, height = outcome.size
            print(f"\nAt {width}x{height}, the median object is {side:.0f} px across.")
            print(outcome.size_verdict)
            if files := facts["pictures_with_tiny_objects"]:
                print(f"The smallest is in {files[0]}")
        if outcome.suspects is not None:
            _print_suspects(outcome.suspects, saved=bool(out))
    for blocker in outcome.blockers:
        log.error("%s", blocker)
    if outcome.blockers:
        raise Exit(1)


def _print_problems(problems: "list[Problem]", saved: bool) -> None:
    from multibox.data.dataset import BROKEN, by_kind

    print(f"\nProblems: {len(problems):,}" if problems else "\nProblems: none")
    cut = False
    for kind, cases in by_kind(problems).items():
        print(f"  {kind} ({len(cases):,})")
        shown = cases[: ERRORS_PRINTED if kind == BROKEN else PROBLEMS_PRINTED]
        for case in shown:
            print(f"    {case.place}" + (f": {case.detail}" if case.detail else ""))
        if more := len(cases) - len(shown):
            print(f"    and {more:,} more")
            cut = True
    if cut:
        print("The page lists them all." if saved else "Add --out DIR or --json to list them all.")


def _print_suspects(suspects: "list[Suspect]", saved: bool) -> None:
    kinds = Counter(each.kind for each in suspects).most_common()
    print(f"\nSuspect labels: {', '.join(f'{n:,} {kind}' for kind, n in kinds) or 'none'}")
    for each in suspects[:SUSPECTS_PRINTED]:
        print(f"  {each.sample.image}: {each.kind} ({each.advice})")
    if len(suspects) > SUSPECTS_PRINTED:
        hint = "" if saved else " Add --out DIR to see their pictures, and to list them all."
        print(f"These are the worst {SUSPECTS_PRINTED}.{hint}")


def convert(
    data: Data,
    out: Annotated[Path, Argument(help="A new folder.")],
    to: Annotated[
        str, Option(metavar="FORMAT", help="voc, coco, yolo, csv, labelme or label-studio.")
    ],
    images: Images = None,
    format: LabelFormatOption = None,
) -> None:
    """Write a data set in another format, with its splits and pictures.

    \b
    Examples:
      multibox convert cells cells-coco --to coco
      multibox convert labels.json cells-yolo --to yolo --images photos
    """
    from multibox.data.check import summarise

    dataset = multibox.load_dataset(data, images, format=format)
    for line in summarise(dataset.problems):
        log.warning("%s", line)
    for loss in multibox.save_dataset(dataset, out, to):
        log.warning("%s cannot hold %s", to, loss)
    boxes = sum(len(sample.xyxy) for sample in dataset.samples)
    print(f"Wrote {out} as {to}, from {len(dataset.samples):,} pictures with {boxes:,} boxes")
