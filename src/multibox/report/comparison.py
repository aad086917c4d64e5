"""The page that sets several models side by side."""

from pathlib import Path
from string import ascii_uppercase

from multibox.data.dataset import Dataset, by_kind
from multibox.metrics.comparison import DRAWS, FEWEST_PICTURES, Comparison
from multibox.metrics.scores import RULES
from multibox.report.evaluation import outline
from multibox.report.pages import write_page

COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#0891b2", "#854d0e", "#475569")


def write_comparison(path: Path, comparison: Comparison, dataset: Dataset) -> None:
    """The models are called A, B and so on, since their names are often long paths."""
    models = comparison.models
    gaps = [
        gap
        for each in models
        if each.difference
        for gap in (each.difference.voc07_map, *each.difference.per_class.values())
    ]
    write_page(
        path,
        "comparison.html",
        title=f"{len(models)} models on {dataset.name}",
        models=list(zip(ascii_uppercase, COLOURS, models, strict=False)),
        first=models[0].scores,
        problems=by_kind(dataset.problems),
        warnings=dict.fromkeys(line for each in models for line in each.scores.warnings),
        rules=RULES,
        draws=DRAWS,
        fewest=FEWEST_PICTURES,
        reach=max(
            [0.01, *(abs(end) for gap in gaps for end in (gap.value, *(gap.interval or ())))]
        ),
        curves={
            name: [outline(each.scores.curves[name]) for each in models]
            for name in models[0].scores.curves
        },
    )
