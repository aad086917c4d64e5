import math

import pytest
import torch
from helpers import random_boxes, targets
from torchvision.ops import box_convert, box_iou

from multibox.model.network import Predictions
from multibox.training.objectives import OBJECTIVES, multibox, task_aligned
from multibox.training.objectives.focal import QualityFocalLoss
from multibox.training.objectives.multibox import mine_hard_negatives

SIZE = (100, 100)


def priors_at(corners):
    boxes = box_convert(torch.as_tensor(corners), "xyxy", "cxcywh")
    return torch.cat([boxes, torch.tensor([0.1, 0.1, 0.2, 0.2]).expand_as(boxes)], dim=1)


def slow_matching(objects, defaults):
    matched = [-1] * len(defaults)
    overlap = box_iou(objects, defaults).tolist()
    pairs = [(-value, i, j) for i, row in enumerate(overlap) for j, value in enumerate(row)]
    for _, i, j in sorted(pairs):
        if i not in matched and matched[j] == -1:
            matched[j] = i
    for value, i, j in sorted(pairs):
        if matched[j] == -1 and -value >= 0.5:
            matched[j] = i
    return matched


@pytest.mark.parametrize("seed", range(15))
def test_matching_agrees_with_the_obvious_version(seed):
    torch.manual_seed(seed)
    defaults = random_boxes(30, 0.2, 0.7)
    pictures = [random_boxes(count, 0.2, 0.7) for count in (0, 1, 6, 25, 40)]
    matched = multibox.match(targets(*pictures), priors_at(defaults))
    assert matched.tolist() == [slow_matching(objects, defaults) for objects in pictures]


def test_two_objects_that_want_one_box_each_get_one():
    defaults = [[0.0, 0, 0.4, 0.4], [0.2, 0.2, 0.6, 0.6], [0.7, 0.7, 1, 1]]
    objects = targets([[0.05, 0.05, 0.4, 0.4], [0.0, 0, 0.4, 0.38]])
    assert multibox.match(objects, priors_at(defaults)).tolist() == [[1, 0, -1]]


@pytest.mark.parametrize("seed", range(8))
def test_mining_agrees_with_the_obvious_version(seed):
    torch.manual_seed(seed)
    loss = torch.rand(4, 50)
    positive = torch.rand(4, 50) < torch.tensor([[0], [0.05], [0.15], [0.6]])
    mined = mine_hard_negatives(loss, positive, ~positive)
    for values, taken, result in zip(loss, positive, mined, strict=True):
        worst = sorted((i for i in range(50) if not taken[i]), key=lambda i: -values[i])
        assert set(result.nonzero()[:, 0].tolist()) == set(worst[: 3 * max(taken.sum(), 1)])


def strip(count):
    return priors_at([[i / count, 0, (i + 1) / count, 1] for i in range(count)])


def test_the_multibox_loss_on_paper():
    odds = torch.tensor([[3.0, 1, 1, 3, 7, 0.5]])
    logits = torch.stack([torch.zeros(1, 6), odds.log()], dim=-1)
    offsets = torch.tensor([0.5, 0, -3, 0]).expand(1, 6, 4)
    loss = multibox.loss(
        Predictions(offsets, logits), strip(6), targets([[0, 0, 1 / 6, 1.0]]), SIZE
    )
    # The positive scores 3/4. The worst three negatives leave background 1/8, 1/4 and 1/2.
    assert loss.terms["conf"] == pytest.approx(math.log(4 / 3 * 8 * 4 * 2))
    assert loss.terms["loc"] == pytest.approx(0.5**2 / 2 + 3 - 0.5, abs=1e-5)


def test_an_experiment_can_choose_the_negatives():
    priors = priors_at([[0.0, 0.0, 0.5, 0.5], *[[0.6, 0.6, 0.9, 0.9]] * 9])
    guesses = Predictions(torch.zeros(1, 10, 4), torch.zeros(1, 10, 2))
    arguments = guesses, priors, targets([[0.0, 0.0, 0.5, 0.5]]), SIZE
    every = multibox.loss(*arguments, negatives=100)
    assert every.terms["conf"] == pytest.approx(10 * math.log(2))
    assert multibox.loss(*arguments).terms["conf"] == pytest.approx(4 * math.log(2))


def test_the_task_aligned_loss_on_paper():
    predictions = Predictions(torch.zeros(1, 2, 4), torch.zeros(1, 2, 1))
    loss = task_aligned.loss(predictions, strip(2), targets([[0, 0, 0.4, 1.0]]), SIZE)
    # One positive with IoU 0.8, one negative, and both score 1/2.
    assert loss.terms["conf"] == pytest.approx(math.log(2) * (0.3**2 + 0.5**2))
    assert loss.terms["loc"] == pytest.approx(2 * 0.2 * 0.8, abs=1e-5)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_pictures_with_no_objects_still_teach(name):
    logits = torch.zeros(2, 10, 2, requires_grad=True)
    loss = OBJECTIVES[name].load()(
        Predictions(torch.zeros(2, 10, 4), logits), strip(10), targets([], []), SIZE
    )
    (loss.terms["conf"] + loss.terms["loc"]).backward()
    assert loss.terms["loc"] == 0 < loss.terms["conf"] < math.inf
    assert logits.grad.any(dim=-1).sum(dim=1).tolist() == [3 if name == "multibox" else 10] * 2


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_crowd_is_neither_positive_nor_negative(name):
    crowd = targets([[0, 0, 0.8, 1.0]])
    crowd = crowd._replace(valid=crowd.crowd, crowd=crowd.valid)
    loss = OBJECTIVES[name].load()(
        Predictions(torch.zeros(1, 10, 4), torch.zeros(1, 10, 2)), strip(10), crowd, SIZE
    )
    assert (loss.matched == -1).all()
    assert loss.negative.tolist() == [[False] * 8 + [True] * 2]


@pytest.mark.parametrize("seed", range(6))
def test_task_aligned_matching_agrees_with_the_obvious_version(seed):
    torch.manual_seed(seed)
    objects, priors = random_boxes(4, 0.3, 0.7), priors_at(random_boxes(150))
    boxes, scores = random_boxes(150, 0.6, 0.9), torch.rand(150)
    overlap, owner = box_iou(objects, boxes), {}
    fitness = scores**0.5 * overlap**6
    for i, (x0, y0, x1, y1) in enumerate(objects):
        inside = [j for j, (x, y, *_) in enumerate(priors) if x0 < x < x1 and y0 < y < y1]
        for j in sorted(inside, key=lambda j: -fitness[i, j])[:10]:
            if j not in owner or overlap[i, j] > overlap[owner[j], j]:
                owner[j] = i
    matched, quality = task_aligned.match(
        targets(objects), priors, boxes[None], scores.logit()[None, :, None], SIZE
    )
    assert matched[0].tolist() == [owner.get(j, -1) for j in range(150)]
    for j, i in owner.items():
        own = [k for k in owner if owner[k] == i]
        expected = fitness[i, j] / fitness[i, own].max() * overlap[i, own].max()
        assert quality[0, j] == pytest.approx(expected.item(), rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_the_focal_loss_and_its_gradient_agree_with_autograd(seed, monkeypatch):
    monkeypatch.setattr("multibox.training.objectives.focal.CACHED_LOGITS", 400)
    torch.manual_seed(seed)
    logits = (4**seed * torch.randn(5, 40, 4)).requires_grad_()
    class_id, quality = torch.randint(4, (5, 40)), torch.rand(5, 40) * (torch.rand(5, 40) < 0.3)
    # A positive's logit is kept above the floor, below which only the loss's value is capped.
    logits.data.scatter_(
        2, class_id[..., None], logits.data.gather(2, class_id[..., None]).clamp(min=-19)
    )
    unlabelled, weights = torch.rand(5, 4) < 0.3, torch.rand(5, 40)
    wanted = torch.nn.functional.one_hot(class_id, 4) * quality[..., None]
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    taught = ~unlabelled[:, None] | (wanted > 0)
    theirs = (entropy * (logits.sigmoid() - wanted) ** 2 * taught).sum(dim=-1)
    ours = QualityFocalLoss.apply(logits, class_id, quality, unlabelled)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits, weights) for x in (ours, theirs)))


@pytest.mark.parametrize("name", OBJECTIVES)
def test_an_unlabelled_class_is_never_taught_as_background(name):
    torch.manual_seed(0)
    slots = 3 if name == "multibox" else 2
    logits = torch.randn(2, 10, slots, requires_grad=True)
    objects = targets(*[[[0, 0, 0.1, 1.0]]] * 2)
    objects = objects._replace(unlabelled=torch.tensor([[False, True], [False, False]]))
    loss = OBJECTIVES[name].load()(
        Predictions(torch.zeros(2, 10, 4), logits), strip(10), objects, SIZE
    )
    loss.terms["conf"].backward()
    pushed_down = (logits.grad[..., -1] > 0) & (loss.matched < 0)
    assert pushed_down.any(dim=1).tolist() == [False, True]
