"""The one exception that stands for a mistake a user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager


class MultiboxError(Exception):
    """Its message names the cause and, where there is one, the cure."""


def first_line(error: BaseException) -> str:
    """A library's complaint, cut to a length that fits in a message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


@contextmanager
def needs_train_extra(job: str) -> Iterator[None]:
    """Wrap the imports of torch-based code, so that a plain install is told what to run."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in {"torch", "torchvision", "timm", "onnx", "onnxscript"}:
            raise
        raise MultiboxError(
            f'{job} needs {error.name}, which is not installed. Run: pip install "multibox[train]"'
        ) from error
