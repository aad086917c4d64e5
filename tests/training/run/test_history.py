"""The losses that a run's log records."""

from pathlib import Path

import pytest
import torch
from helpers import log_of, shapes_dataset

import multibox
from multibox.training.learner import Learner
from multibox.training.loop import Loop
from multibox.training.run.state import LogRow, mean_losses


@pytest.mark.parametrize(
    ("earlier_rows", "epoch", "expected"),
    [
        ([], 0.01, 9),
        ([1], 2, 9),
        ([1, 2], 2.25, 9),
        ([1], 1.125, (8 * 3 + 9) / 9),
        ([1.5, 2], 2.01, (50 * 3 + 9) / 51),
        ([1, 2, 2.01], 2.5, 9),
    ],
)
def test_only_a_very_short_stretch_is_pooled_with_the_one_before(earlier_rows, epoch, expected):
    log = [LogRow(each, 0, 0, {"conf": 3}) for each in earlier_rows]
    assert mean_losses({"conf": 9}, epoch, log) == {"conf": pytest.approx(expected)}


def test_a_validation_one_step_after_an_epoch_does_not_log_that_step_alone(monkeypatch):
    def step(self, inputs, targets, number, progress):
        return {"conf": torch.tensor(float(number))}

    monkeypatch.setattr(Learner, "step", step)
    monkeypatch.setattr(Loop, "_validation_is_due", lambda loop: loop.state.step in (9, 16))
    data = shapes_dataset(Path("data"), train=16, val=2)
    multibox.train(data, out="run", epochs=2, batch=2, size=64, device="cpu")
    # The means of steps 0 to 7, 0 to 8, and 9 to 15.
    assert [float(row["conf_loss"]) for row in log_of("run")] == [3.5, 4, 12]
