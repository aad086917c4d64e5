"""Augmentation, matching, losses, the recipe and the loop."""
