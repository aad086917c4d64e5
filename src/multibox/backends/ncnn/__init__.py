"""ncnn folders: their export, and running them."""
