from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from helpers import sample

from multibox.training.batches.sampling import repeat_factors, shuffled_batches


def test_batches_cover_each_epoch_and_resume_anywhere():
    batches = list(islice(shuffled_batches(np.ones(5), 4, seed=1, first=0), 10))
    assert np.sort(np.reshape(batches, (8, 5))).tolist() == [[0, 1, 2, 3, 4]] * 8
    assert list(islice(shuffled_batches(np.ones(5), 4, seed=1, first=3), 7)) == batches[3:]


@pytest.mark.parametrize("seed", range(5))
def test_an_epoch_draws_each_picture_in_proportion(seed):
    factors = np.random.default_rng(seed).uniform(1, 9, 50)
    drawn = np.bincount(next(shuffled_batches(factors, 50, seed, 0)), minlength=50)
    assert np.abs(drawn - factors / factors.mean()).max() < 1


def test_a_set_with_only_some_of_the_largest_ones_classes_is_not_repeated():
    largest = [replace(sample(), unlabelled=(2,))] * 4
    narrower, other = (replace(sample(), part=n, unlabelled=u) for n, u in ((1, (1, 2)), (2, (1,))))
    assert repeat_factors([*largest, narrower, other], 0).tolist() == [1, 1, 1, 1, 1, 2]


def test_repeat_factors_on_paper():
    common, rare = (sample([[0, 0, 9, 9]], [class_id]) for class_id in (0, 1))
    samples = [*[common] * 98, sample(), rare, *[replace(common, part=1)] * 4]
    assert repeat_factors(samples, 0.09)[97:101].tolist() == pytest.approx([1, 1, 3, 5])
    assert repeat_factors(samples, 0)[97:101].tolist() == pytest.approx([1, 1, 1, 5])


def test_peoples_pictures_are_repeated_where_a_model_has_labelled_more():
    person, model = sample(), replace(sample(), model_labelled=True)
    assert repeat_factors([person, *[model] * 9], 0).tolist() == [3, *[1] * 9]
    assert repeat_factors([*[person] * 9, model], 0).tolist() == [1] * 10
    # As a set of their own, they are repeated just as often, and not twice over.
    assert repeat_factors([replace(person, part=1), *[model] * 9], 0).tolist() == [3, *[1] * 9]
