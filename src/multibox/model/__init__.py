"""Networks, default boxes, decoding, and model files."""
