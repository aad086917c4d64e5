"""LiteRT (TensorFlow Lite) files: their export, and running them."""
