"""The files around YOLO labels: a YAML description, or a plain list of class names."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from multibox.core.errors import MultiboxError
from multibox.data.dataset import Problem
from multibox.data.reading.inventory import Inventory, suffix_of
from multibox.data.reading.labels import NO_CLASS_LIST, Labels
from multibox.data.reading.text import read_text
from multibox.data.splits import role_of, split_word

SUFFIXES = (".yaml", ".yml")
_KEY = r"""(?:^\W{0,3}|[{,] *+["'])%s["']? *+:"""
_SPLIT_PATHS = r"\A(?=.*?^train: *+[^\n/]*+/).*?^val(?:id)?:"
SIGNATURE = rf"(?ms){_KEY % 'names'}|\A(?=.*?{_KEY % 'nc'}).*?{_KEY % 'train'}|{_SPLIT_PATHS}"
CLASS_LISTS = ("classes.txt", "_darknet.labels", "labels.txt")
HOLDOUT_LISTS = {"train": "not-held-back.txt", "val": "held-back.txt"}
"""These split `images/train` for tools that need a `val`. multibox makes its own choice."""
MAX_YAML_BYTES = 1 << 18
MAX_PATHS = 1000
MAX_CLASSES = 100_000
_ROBOFLOW_PATH = re.compile(r"\.\./(train|valid|test)/images")


@dataclass(frozen=True)
class Config:
    """A YAML file's content, with keys in lower case. It is empty where there is no such file."""

    file: Path
    content: dict[str, Any] = field(default_factory=dict)

    @property
    def has_keypoints(self) -> bool:
        """Whether keypoints follow the box on each row."""
        return "kpt_shape" in self.content


def read_config(file: Path) -> Config:
    """Read a YAML file with every value as text, so that a class may be called `no` or `007`."""
    if file.stat().st_size > MAX_YAML_BYTES:
        raise MultiboxError(
            f"{file}: larger than the limit of {MAX_YAML_BYTES >> 10} KiB for a YAML file. List "
            "pictures in a text file, and name that."
        )
    try:
        content = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "").split())[:200]
        raise MultiboxError(f"{file}: broken YAML ({reason})") from error
    if not isinstance(content, dict):
        raise MultiboxError(f"{file}: expected keys such as names, train and val")
    content = {str(key).lower(): value for key, value in content.items()}
    if all(content.get(split) == name for split, name in HOLDOUT_LISTS.items()):
        content |= {"train": "images/train", "val": ""}
    return Config(file, content)


def choose(files: Sequence[Path], inventory: Inventory) -> Config:
    """Choose the one YAML file that describes the data, and prefer one with class names."""
    configs = [read_config(file) for file in files]
    first, *others = [config for config in configs if "names" in config.content] or configs
    if others:
        raise MultiboxError(f"{first.file} and {others[0].file} both describe data. Name one.")
    inventory.set_aside([file for file in files if file != first.file], "YAML without names")
    return first


def above(label_file: Path, inventory: Inventory) -> Config:
    """Find the YAML file just above a lone split's folder, if the folder has no class list."""
    root = Path(os.path.abspath(inventory.root))
    folders = [*label_file.absolute().parents[1:3], *([root.parent] if role_of(root.name) else [])]
    for folder in () if _class_lists(inventory) else folders:
        for file in sorted(folder.glob("*.y*ml")):
            if inventory.format_of(file) == "yolo":
                return read_config(file)
    return Config(label_file)


def _class_lists(inventory: Inventory) -> list[Path]:
    """List the files of class names. The labels of a picture called `classes.jpg` are none."""
    candidates = inventory.unrecognised(".names", ".txt", ".labels")
    return [f for f in candidates if suffix_of(f) == ".names" or f.name.lower() in CLASS_LISTS]


def class_names(
    config: Config, inventory: Inventory, problems: list[Problem]
) -> dict[int, str] | None:
    """Return class names by index: from the YAML's `names`, else a list, else its `nc`."""
    lists = _class_lists(inventory)
    inventory.used.update(lists)
    if "names" in config.content:
        return _yaml_names(config)
    if lists:
        names = _listed_names(lists[0])
        for file in lists[1:]:
            if _listed_names(file) != names:
                raise MultiboxError(f"{lists[0]} and {file} list different classes. Keep one list.")
        return names
    if (count := config.content.get("nc")) is None:
        return None
    if not (_is_index(count) and int(count) <= MAX_CLASSES):
        raise MultiboxError(f"{config.file}: nc must be a number of classes, up to {MAX_CLASSES:,}")
    problems.append(Problem(config.file, NO_CLASS_LIST))
    return {index: str(index) for index in range(int(count))}


def _is_index(value: object) -> bool:
    return isinstance(value, str) and value.isdecimal() and len(value) < 10


def _yaml_names(config: Config) -> dict[int, str]:
    file, names = config.file, config.content["names"]
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        _is_index(key) and isinstance(name, str) for key, name in names.items()
    ):
        raise MultiboxError(f"{file}: names must be a list, or a map from index to name")
    if config.content.get("nc", str(len(names))) != str(len(names)):
        raise MultiboxError(f"{file}: nc differs from the number of names, which is {len(names)}")
    return dict(sorted((int(key), name) for key, name in names.items()))


def _listed_names(file: Path) -> dict[int, str]:
    names = [line.strip() for line in read_text(file).rstrip().splitlines()]
    if "" in names:
        raise MultiboxError(
            f"{file}:{names.index('') + 1}: an empty line, which may or may not count as a class. "
            "Remove it or give it a name."
        )
    return dict(enumerate(names))


def add_splits(labels: Labels, config: Config) -> list[Path]:
    """Find the folders and lists that the YAML names, and return all folders of their pictures.

    A path is taken as it is written if that exists. Otherwise it may be from another computer, and
    its ending is looked for beside the YAML. A path that is found neither way is reported.
    """
    file, entries = config.file, _entries(config)
    stated = {path: _first_found(_as_stated(config, path)) for _, path in entries}
    moved = {p: _first_found(_endings(file.parent, p)) for p, place in stated.items() if not place}
    claims = Counter(os.path.abspath(p) for p in (*stated.values(), *moved.values()) if p)
    # Where a relative path works as written the YAML is at home, so a missing one is just missing.
    at_home = any(place and _is_plain_relative(path) for path, place in stated.items())
    root = config.content.get("path")
    if isinstance(root, str) and not os.path.isdir(file.parent / root[:1024].replace("\\", "/")):
        labels.notes.append(f"path: {root[:200]} is not here, so splits are sought beside {file}")
    for split, path in entries:
        is_neighbour = at_home and _is_plain_relative(path) and path.startswith("..")
        place, guess = stated[path], None if is_neighbour else moved.get(path)
        if guess and claims[os.path.abspath(guess)] == 1:
            place = guess
            labels.notes.append(f"{split}: {path} is not here, so {guess} is read")
        if place:
            (labels.split_folders if place.is_dir() else labels.split_lists).append((place, split))
        else:
            tried = {*_as_stated(config, path), *_endings(file.parent, path)}
            short = sorted(str(p).removeprefix(f"{file.parent}{os.sep}") for p in tried)
            detail = f"{split}: tried {', '.join(sorted(short, key=len))}"
            labels.problems.append(Problem(file, "split not found", detail))
    listed = [
        folder for place, _ in labels.split_lists for folder in _listed_folders(place, config)
    ]
    return list(dict.fromkeys([*(folder for folder, _ in labels.split_folders), *listed]))


def _entries(config: Config) -> list[tuple[str, str]]:
    """Pair each split's name with each of its paths."""
    values = {
        split: value if isinstance(value, list) else [value]
        for split, value in config.content.items()
        if role_of(split)
    }
    if sum(map(len, values.values())) > MAX_PATHS:
        raise MultiboxError(
            f"{config.file}: names more than the limit of {MAX_PATHS:,} paths. List pictures in a "
            "text file, and name that."
        )
    return list(
        dict.fromkeys(
            (split, re.sub(r"(?<=.)/$", "", path[:1024].replace("\\", "/")))
            for split, paths in values.items()
            for path in paths
            if isinstance(path, str) and path not in {"", "null", "~"}
        )
    )


def _is_plain_relative(path: str) -> bool:
    return not (re.match(r"/|\w:", path) or _ROBOFLOW_PATH.fullmatch(path))


def _first_found(places: Iterator[Path]) -> Path | None:
    return next((p for p in places if os.path.isdir(p) or os.path.isfile(p)), None)


def _as_stated(config: Config, path: str) -> Iterator[Path]:
    beside, root = config.file.parent, config.content.get("path")
    if _ROBOFLOW_PATH.fullmatch(path):
        yield beside / path[3:]  # Roboflow writes `../train/images` for a folder beside the YAML.
    if isinstance(root, str) and root:
        yield beside / root[:1024].replace("\\", "/") / path
    yield beside / path


def _endings(beside: Path, path: str) -> Iterator[Path]:
    """Yield ever shorter endings of a path, each placed beside the YAML file."""
    parts = [p for p in PurePosixPath(path).parts if p.strip("/.") and not p.endswith(":")][-8:]
    yield from (beside.joinpath(*parts[start:]) for start in range(len(parts) - 1))
    # The `images` of a missing `test/images` must not turn into some other folder of that name.
    if parts and (len(parts) < 2 or not split_word(parts[-2])):
        yield beside / parts[-1]


def _listed_folders(file: Path, config: Config) -> Iterator[Path]:
    """Yield the folders that a list's lines point into, from its own folder or the YAML's."""
    lines = read_text(file).replace("\\", "/").splitlines()
    for folder in dict.fromkeys(os.path.dirname(line.strip()) for line in lines if line.strip()):
        places = (file.parent / folder, *_as_stated(config, folder), *_endings(file.parent, folder))
        if found := next(filter(os.path.isdir, places), None):
            yield found
