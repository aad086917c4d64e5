"""Networks, default boxes, decoding, model files and export."""
