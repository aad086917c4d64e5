"""The files around YOLO labels: a YAML description, or a plain list of class names."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from multibox.core.errors import MultiboxError
from multibox.core.files import read_text
from multibox.data.dataset import Problem
from multibox.data.raw import Labels
from multibox.data.splits import role_of, split_word


def read_yaml(file: Path) -> dict[str, Any]:
    """Every value stays text, so that a class may be called `no` or `007`."""
    try:
        content = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "").split())[:200]
        raise MultiboxError(f"{file}: broken YAML ({reason})") from error
    if not isinstance(content, dict):
        raise MultiboxError(f"{file}: expected keys such as names, train and val")
    return {str(key).lower(): value for key, value in content.items()}


def yaml_names(file: Path, config: dict[str, Any]) -> dict[int, str]:
    """Class names by index, from a list or a map."""
    names = config.get("names")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        key.isdecimal() and isinstance(name, str) for key, name in names.items()
    ):
        raise MultiboxError(f"{file}: names must be a list, or a map from index to name")
    if config.get("nc", str(len(names))) != str(len(names)):
        raise MultiboxError(f"{file}: nc differs from the number of names, which is {len(names)}")
    return dict(sorted((int(key), name) for key, name in names.items()))


def listed_names(file: Path) -> dict[int, str]:
    """Class names by index, from a name per line."""
    names = [line.strip() for line in read_text(file).rstrip().splitlines()]
    if "" in names:
        raise MultiboxError(
            f"{file}:{names.index('') + 1}: an empty line, which may or may not count as a class. "
            "Remove it or give it a name."
        )
    return dict(enumerate(names))


def add_splits(labels: Labels, file: Path, config: dict[str, Any]) -> None:
    """Find the folders and lists that the YAML names. One that is not there is reported."""
    root = config.get("path")
    for split, entries in config.items():
        for entry in (
            (entries if isinstance(entries, list) else [entries]) if role_of(split) else ()
        ):
            if not entry or not isinstance(entry, str) or entry in {"null", "~"}:
                continue
            tried = list(dict.fromkeys(_places(file.parent, root, entry)))
            if found := next((place for place in tried if _exists(place)), None):
                places = labels.split_folders if found.is_dir() else labels.split_lists
                places.append((found, split))
            else:
                short = (str(place).removeprefix(f"{file.parent}{os.sep}") for place in tried)
                detail = f"{split}: tried {', '.join(short)}"
                labels.problems.append(Problem(file, "split not found", detail))


def _exists(place: Path) -> bool:
    try:
        return place.exists()
    except OSError:
        return False


def _places(beside: Path, root: object, entry: str) -> Iterator[Path]:
    """Beside the YAML comes first: a path from another computer may by chance exist here too."""
    path = PurePosixPath(entry.replace("\\", "/"))
    parts = [part for part in path.parts if part not in {"/", ".."} and not part.endswith(":")]
    yield from (beside.joinpath(*parts[start:]) for start in range(len(parts) - 1))
    if isinstance(root, str):
        yield beside / root.replace("\\", "/") / path
    yield beside / path
    # The `images` of a missing `test/images` must not turn into some other folder of that name.
    if parts and (len(parts) < 2 or not split_word(parts[-2])):
        yield beside / parts[-1]
