"""Labelled data: reading, repairing, checking and writing it."""
