"""`Detector`, its runtimes, and tiling."""
