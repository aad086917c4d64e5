"""Drafts: data sets that a model labels and a person corrects."""

DEFAULT_LABELLER = "google/owlvit-base-patch32"
DEFAULT_FORMAT = "labelme"
ZERO_SHOT_SCORE = 0.2
CALIBRATED_SCORE = 0.4
"""A multibox model's scores are chances of being right, so one threshold serves all of them."""
