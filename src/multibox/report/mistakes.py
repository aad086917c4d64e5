"""The pictures with the most mistakes, as a gallery."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from multibox.metrics.errors import KINDS, MISNAMED, MISSED, RIGHT, Review
from multibox.report.pages import THUMBNAIL, marks, thumbnail

WORST_PICTURES = 24
FURTHER_PICTURES, FURTHER_SIZE = 72, (352, 352)
"""Those that only a filter shows."""
OF_EACH = 6


def worst_pictures(reviews: Sequence[Review]) -> list[dict[str, Any]]:
    """The worst of all, and then the worst for each class and for each kind of mistake."""
    ranked = sorted((r for r in reviews if r.mistakes), key=lambda r: -len(r.mistakes))
    tallies = defaultdict[int | str, Counter[int]](Counter)
    for rank, each in enumerate(ranked):
        for (class_id, kind), count in each.mistakes_by_class.items():
            tallies[class_id][rank] += count
            if kind != MISNAMED:
                tallies[kind][rank] += count
    turns = zip_longest(*(tally.most_common(OF_EACH) for tally in tallies.values()))
    wanted = dict.fromkeys(rank for rank, _ in filter(None, chain.from_iterable(turns)))
    further = sorted([rank for rank in wanted if rank >= WORST_PICTURES][:FURTHER_PICTURES])
    return [_picture(each, further=False) for each in ranked[:WORST_PICTURES]] + [
        _picture(ranked[rank], further=True) for rank in further
    ]


def _picture(each: Review, further: bool) -> dict[str, Any]:
    """Its mistakes come before its other boxes."""
    sample, found, misnamed = each.sample, each.found, each.misnamed
    labels, kinds = [], []
    roles = np.select(
        [each.missed, sample.crowd, sample.difficult], [MISSED, "crowd", "difficult"], "label"
    )
    for class_id, missed, role in zip(sample.class_id, each.missed, roles, strict=True):
        labels.append(f"{found.classes[class_id]}: {role}")
        kinds.append(f"truth class-{class_id} {MISSED if missed else 'context'}")
    boxes = marks(sample.xyxy, sample.size, labels, kinds)
    labels, kinds = [], []
    for row, (one, kind) in enumerate(zip(found, each.kinds, strict=True)):
        labels.append(f"{one.class_name} {one.confidence:.2f}" + f": {kind}" * (kind != RIGHT))
        look = f"wrong {kind.replace(' ', '-')}" if kind in KINDS else "right context"
        truly = f" class-{misnamed[row]}" if row in misnamed else ""
        kinds.append(f"found class-{one.class_id}{truly} {look}")
    boxes += marks(found.xyxy, sample.size, labels, kinds)
    return {
        "name": sample.name,
        "size": sample.size,
        "jpeg": thumbnail(sample.image, size=FURTHER_SIZE if further else THUMBNAIL),
        "marks": sorted(boxes, key=lambda mark: mark.kind.endswith("context")),
        "caption": ", ".join(f"{n} {kind}" for kind, n in Counter(each.mistakes).most_common()),
        "further": further,
    }
