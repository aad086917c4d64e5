"""The convolutional predictors (the paper's section 2.1)."""

from collections.abc import Sequence
from itertools import cycle

import torch
from torch import Tensor, nn

from multibox.core.spec import ModelSpec


class Head(nn.ModuleList):
    """Gives `values` numbers for every default box, with one convolution per map or one for all."""

    def __init__(
        self, channels: Sequence[int], boxes: Sequence[int], values: int, kernel: int, shared: bool
    ) -> None:
        layout = list(zip(channels, boxes, strict=True))
        if shared and len(set(layout)) > 1:
            raise ValueError("maps that share a head need the same width and number of boxes")
        layout = layout[:1] if shared else layout
        super().__init__(nn.Conv2d(c, n * values, kernel, padding=kernel // 2) for c, n in layout)
        self.values = values

    def start_at(self, bias: Tensor) -> None:
        """Make every box's first prediction about `bias`, which is `[values]`."""
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                parameter.data.view(-1, self.values).copy_(bias)
            else:
                nn.init.normal_(parameter, std=0.2 / parameter[0].numel() ** 0.5)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Predict `[batch, boxes, values]`, with boxes in the order map, row, column, shape."""
        outputs = [conv(x).permute(0, 2, 3, 1).flatten(1) for conv, x in zip(cycle(self), maps)]
        return torch.unflatten(torch.cat(outputs, dim=1), 1, (-1, self.values))


def class_log_odds(logits: Tensor, spec: ModelSpec) -> Tensor:
    """Convert logits `[..., slots]` to the log-odds `[..., classes]` of the reported scores."""
    log_odds = logits.float()
    if spec.scores == "softmax":
        log_scores = log_odds.log_softmax(dim=-1)
        log_odds = log_scores - (1 - log_scores.exp()).clamp(min=1e-7).log()
    if spec.calibration:
        log_odds = spec.calibration.slope * log_odds + spec.calibration.shift
    return log_odds[..., spec.class_slots]
