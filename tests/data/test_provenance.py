from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import picture

from multibox import load_dataset, save_dataset
from multibox.data.dataset import Dataset, Sample
from multibox.data.formats import WRITERS
from multibox.data.join import join_datasets
from multibox.data.provenance import without_overlooked
from multibox.data.splits import holdouts_of, with_same_holdout, with_validation


def made_up(name, people, model):
    xyxy, ids = np.array([[10.4, 20.6, 50.5, 60.5]]), np.array([0])
    samples = [
        Sample.from_boxes(Path(name, f"{i}.jpg"), f"{i}.jpg", (100, 80), xyxy, ids)
        for i in range(people + model)
    ]
    train = [replace(sample, model_labelled=i >= people) for i, sample in enumerate(samples)]
    return Dataset(Path(name), "voc", ["cat"], {"train": train})


def by_model(samples):
    return {sample.image.stem for sample in samples if sample.model_labelled}


@pytest.mark.parametrize("format", WRITERS)
def test_every_format_remembers_a_models_labels(format):
    dataset = made_up("data", 2, 2)
    for sample in dataset.samples:
        picture(sample.image)
    save_dataset(dataset, "out", format)
    assert by_model(load_dataset("out").samples) == {"2", "3"}


def test_a_corrected_picture_is_a_persons():
    dataset = made_up("data", 0, 2)
    for sample in dataset.samples:
        picture(sample.image)
    save_dataset(dataset, "out", "csv")
    [table] = Path("out").rglob("*.csv")
    table.write_text(table.read_text().replace("50.5", "55", 1))
    assert by_model(load_dataset("out").samples) == by_model(load_dataset(table).samples) == {"1"}


@pytest.mark.parametrize("joined", [False, True])
def test_validation_is_on_peoples_labels(joined):
    parts = [made_up("few", 20, 0), made_up("more", 0, 150)] if joined else [made_up("d", 20, 150)]
    dataset = join_datasets(parts)
    held = with_validation(dataset)
    assert (len(held.splits["val"]), by_model(held.splits["val"])) == (5, set())
    assert "150 of the 165 training pictures are model-labelled" in held.notes[-1]
    assert with_same_holdout(dataset, holdouts_of(dataset, held)).splits == held.splits


def test_too_few_peoples_labels_are_reported():
    held = with_validation(made_up("d", 9, 91))
    assert len(held.splits["val"]) == 15 and "Confirm 10 pictures" in held.notes[-1]


def test_a_run_that_held_back_model_labelled_pictures_finds_them_again():
    unmarked, marked = made_up("d", 170, 0), made_up("d", 20, 150)
    earlier = with_validation(unmarked)
    names = [sample.name for sample in earlier.splits["val"]]
    for held in (
        with_same_holdout(marked, holdouts_of(unmarked, earlier)),
        with_validation(marked, names),
    ):
        assert [sample.name for sample in held.splits["val"]] == names


@pytest.mark.parametrize(("found", "unlabelled"), [(3, (1,)), (4, ())])
def test_a_class_that_the_model_overlooks_is_not_taught_as_absent(found, unlabelled):
    """Half of people's boxes are dogs, so the limit is a sixth of the model's 20."""
    dataset = replace(made_up("d", 4, 20), classes=["cat", "dog"])
    train = dataset.splits["train"]
    train[2 : 4 + found] = [replace(s, class_id=np.array([1])) for s in train[2 : 4 + found]]
    samples = without_overlooked(dataset).samples
    assert [sample.unlabelled for sample in samples] == [()] * 4 + [unlabelled] * 20
