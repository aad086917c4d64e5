"""`multibox review`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import multibox
from multibox.cli.options import MODEL_HELP
from multibox.reviewing import DEFAULT_PORT


def review(
    photos: Annotated[Path, Argument(help="A draft, or a folder of photos.")],
    classes: Annotated[str | None, Option(help='What to label: "raccoon,hard hat".')] = None,
    model: Annotated[
        str | None,
        Option("--model", "-m", help=f"Show its suggestions and suspected mistakes. {MODEL_HELP}"),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the photos' draft goes. Default: draft.")
    ] = None,
    port: Annotated[
        int | None, Option(help=f"0 takes any free port. Default: {DEFAULT_PORT} if it is free.")
    ] = None,
) -> None:
    """Draw and correct boxes in the browser. Every edit is saved at once.

    \b
    Examples:
      multibox review photos --classes "raccoon,hard hat"
      multibox review draft
      multibox review draft -m runs/draft
    """
    done = multibox.review(photos, classes, model=model, out=out, port=port, on_ready=_announce)
    print(
        f"\nPictures in {done.folder}: {done.confirmed:,} confirmed, "
        f"{done.model_labelled:,} model-labelled, {done.waiting:,} not yet used for training"
    )
    print("Next:", done.next_command)


def _announce(url: str) -> None:
    from multibox.workflows.review import open_in_browser

    print(f"Reviewing at {url}\nEvery edit is saved at once, and Ctrl-C stops it.", flush=True)
    if sys.stdout.isatty():
        open_in_browser(url)
