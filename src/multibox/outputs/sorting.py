"""`sorted/<class>/`: a copy of each picture and video for every class that was found in it."""

import shutil
from collections import defaultdict
from itertools import chain
from pathlib import Path

from multibox.core.files import numbered
from multibox.core.progress import log
from multibox.inference.result import Result
from multibox.inference.sources import Source
from multibox.media.images import is_cut
from multibox.outputs.base import Job, Sink
from multibox.outputs.crops import class_folders


class Sorted(Sink):
    """The copies are the originals' own bytes, with their names, subfolders and dates.

    They are never links, since editing a link would change the original.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._folders = class_folders(job.classes.values())
        # A model of parking spaces or shelves may well have a class that is called "empty".
        taken = {folder.name.casefold() for folder in self._folders.values()}
        names = chain([Path("empty")], numbered(Path("no-objects")))
        self._empty = next(name for name in names if name.name not in taken)
        self._found: defaultdict[Source, set[str]] = defaultdict(set)

    def add(self, result: Result) -> None:
        """Note the result's classes."""
        self._found[result.source].update(each.class_name for each in result.detections)

    def end_source(self, last: Result) -> None:
        """Copy the picture or the whole video."""
        source, found = last.source, self._found.pop(last.source, set())
        if not isinstance(source.address, Path) and last.content is None:
            log.warning("%s: not sorted, since a stream is not a file that can be copied", source)
        elif not found and not _was_seen_whole(last):
            # People delete what is in the empty folder, so only what was seen whole goes there.
            log.warning("%s: not sorted, since a part of it was not seen", source)
        else:
            for folder in [self._folders[name] for name in sorted(found)] or [self._empty]:
                with self.job.folder.new_file(Path("sorted", folder, source.name)) as copy:
                    if last.content is None:
                        shutil.copy2(source.address, copy)
                    else:
                        copy.write_bytes(last.content)


def _was_seen_whole(latest: Result) -> bool:
    if latest.frame:
        return latest.frame.whole
    return not is_cut(latest.content or Path(latest.source.address))
