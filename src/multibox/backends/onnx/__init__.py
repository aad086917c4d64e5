"""ONNX files: their export, and running them in ONNX Runtime."""
