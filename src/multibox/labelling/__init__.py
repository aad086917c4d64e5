"""Drafts: data sets that a model labels and a person corrects."""

DEFAULT_LABELLER = "google/owlvit-base-patch32"
DEFAULT_FORMAT = "labelme"
ZERO_SHOT_SCORE = 0.2
