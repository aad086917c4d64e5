"""Weights: finding, downloading and importing them, and taking models apart."""
