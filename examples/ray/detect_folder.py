"""Detect in a large folder with Ray Data, and write the lines of `multibox detect --json`."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from local_ray import local_ray

from multibox import Detector, MultiboxError
from multibox.inference.sources import find_sources
from multibox.model.designs import DESIGNS

Row = dict[str, Any]


class Worker:
    """Ray makes one for each CPU, so the model is loaded once there and runs on one thread."""

    def __init__(self, model: str, name: str, options: dict[str, Any]) -> None:
        self.detector = Detector(model, device="cpu", threads=1, **options)
        self.detector.name = name  # As the user wrote it, for the lines of JSON.

    def __call__(self, row: Row) -> Iterator[Row]:
        """From a file to a row for each picture or frame, and one for each error."""
        errors: list[MultiboxError] = []
        try:
            for result in self.detector.stream(os.fsdecode(row["file"]), on_error=errors.append):
                yield {"json": json.dumps(result.to_json()), "failed": False}
        except MultiboxError as error:  # Such as a file that this machine does not have.
            errors.append(error)
        for error in errors:
            yield {"json": json.dumps(str(error)), "failed": True}


def detect(files: list[bytes], *settings: Any) -> Iterator[Row]:
    """The rows of all the files, in order. Ray must be running, and `settings` make a `Worker`."""
    import ray.data

    cpus = max(int(ray.cluster_resources().get("CPU", 0)), 1)
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    # A block is one task. Several for each worker even out slow files and slow machines.
    blocks = min(len(files), max(4 * cpus, len(files) // 200))
    names = ray.data.from_items([{"file": file} for file in files], override_num_blocks=blocks)
    workers = ray.data.ActorPoolStrategy(min_size=1, max_size=cpus)
    rows = names.flat_map(Worker, fn_constructor_args=settings, compute=workers, num_cpus=1)
    yield from rows.iter_rows()


def connect(address: str | None, cpus: int | None) -> AbstractContextManager[Any]:
    """Join a cluster, or else start Ray here."""
    if not address:
        return local_ray(cpus)
    import ray

    return ray.init(address)


def main() -> int:
    """The exit status is 1 if a file could not be read."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Pictures and videos, to any depth.")
    parser.add_argument("out", type=Path, help="A new file, for the lines of JSON.")
    parser.add_argument("-m", "--model", default="lite", help="As in multibox detect.")
    parser.add_argument("--score", help="As in multibox detect.")
    parser.add_argument("--classes", help="As in multibox detect.")
    parser.add_argument("--runtime", help="As in multibox detect.")
    parser.add_argument("--cpus", type=int, help="For a local Ray. Default: all.")
    parser.add_argument(
        "--address", default=os.environ.get("RAY_ADDRESS"), help="A cluster to join, such as auto."
    )
    given = parser.parse_args()
    if given.cpus is not None and given.cpus < 1:
        parser.error("--cpus must be 1 or more")
    if given.out.exists():
        raise MultiboxError(f"{given.out} exists. Name a new file.")

    # Workers may start in other folders. File names go as bytes, since not all are valid UTF-8.
    is_path = given.model not in DESIGNS and os.path.exists(given.model)
    model = os.path.abspath(given.model) if is_path else given.model
    files = [os.fsencode(each.address) for each in find_sources([given.folder.absolute()])]
    options = {"score": given.score, "classes": given.classes, "runtime": given.runtime}
    settings = model, given.model, options
    Worker(*settings)  # Ray would answer a wrong model or class by starting workers again.

    lines = failures = 0
    with connect(given.address, given.cpus), given.out.open("x") as out:
        for row in detect(files, *settings):
            if row["failed"]:
                print(f"error: {json.loads(row['json'])}", file=sys.stderr)
                failures += 1
            else:
                print(row["json"], file=out)
                lines += 1
    print(f"Wrote {lines:,} lines to {given.out}. Files that failed: {failures:,}.")
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (MultiboxError, OSError) as error:
        sys.exit(f"error: {error}")
