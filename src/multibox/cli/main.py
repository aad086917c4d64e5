"""The `multibox` command. A user's mistake ends in a short message, never in a traceback."""

import atexit
import gc
import io
import logging
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from multibox.cli import data, detect, evaluate, label, models, review, serve, track, train
from multibox.core.errors import MultiboxError
from multibox.core.memory import reuse_freed_memory
from multibox.core.progress import console, log


class _Command(TyperCommand):
    """A command whose help writes `DATA` and `--size SIZE`, without Typer's braces and types."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for parameter in self.params:
            name = max(parameter.opts, key=len).lstrip("-")
            parameter.metavar = parameter.metavar or name.upper()

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [re.sub("[{}]", "", piece) for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows = list(filter(None, (each.get_help_record(ctx) for each in self.get_params(ctx))))
        arguments = [(term.split()[0], text) for term, text in rows if not term.startswith("-")]
        if arguments:
            with formatter.section("Arguments"):
                formatter.write_dl(arguments)
        with formatter.section("Options"):
            formatter.write_dl([row for row in rows if row[0].startswith("-")])


app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# A docstring is the command's help. In one, `\b` keeps the examples below it from being wrapped.
COMMANDS: dict[str, Callable[..., None]] = {
    "detect": detect.detect,
    "track": track.track,
    "review": review.review,
    "label": label.label,
    "train": train.train,
    "eval": evaluate.evaluate,
    "check": data.check,
    "convert": data.convert,
    "info": models.info,
    "explain": models.explain,
    "export": models.export,
    "serve": serve.serve,
}
for name, command in COMMANDS.items():
    summary = (command.__doc__ or "").partition("\n")[0].partition(". ")[0].rstrip(".")
    app.command(name, cls=_Command, short_help=f"{summary}.")(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("multibox"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """SSD object detection: detect, train, score, export and explain.

    \b
    Examples:
      multibox detect street.jpg
      multibox train cells --time 5m
      multibox detect photos -m runs/cells
      multibox train --help
    """


class _Handler(logging.Handler):
    """Prints through the console that draws the progress bars, so that neither breaks the other."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        console().print(prefix + record.getMessage())


@contextmanager
def _stopping_as_on_ctrl_c() -> Iterator[None]:
    """Let a command finish its files on `docker stop` or a closed terminal, as on Ctrl-C."""
    asked = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # `nohup` ignores SIGHUP on purpose.
    numbers = [number for number in asked if signal.getsignal(number) == signal.SIG_DFL]

    def interrupt(*_: object) -> None:
        # Shells and `timeout` send a signal twice, and the second must not break off the cleanup.
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _skip_last_collection() -> None:
    """Collecting every module at exit takes a tenth of a short run.

    It must still happen with torch, whose Triton would list all its functions as leaked.
    """
    if "torch" not in sys.modules:
        gc.freeze()


def main() -> None:
    """Run the program. Whatever affects the whole process is set here, and not in the library."""
    reuse_freed_memory()
    atexit.register(_skip_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the console.
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)
    # timm warns that the classifier of a backbone goes unused, which is the point.
    logging.getLogger("timm").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="PIL")  # It warns of odd EXIF and of large pictures.
    try:
        with _stopping_as_on_ctrl_c():
            app(prog_name="multibox")
    except MultiboxError as error:
        log.error("%s", error)
        sys.exit(1)
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(1)
