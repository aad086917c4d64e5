"""Timing in turns, since a machine's speed drifts more than the differences being measured."""

import os
import platform
import statistics
import subprocess
import sys
import time
from unittest.mock import patch

# The product turns its dependencies' usage reports off as it is imported. The peer needs its own.
import multibox  # noqa: F401

os.environ["YOLO_OFFLINE"] = "true"
os.environ["YOLO_AUTOINSTALL"] = "false"


def in_turns(jobs, rounds, burst=1):
    """Median seconds of each job. A turn is `burst` calls, after a pause for idle threads."""
    times = {name: [] for name in jobs}
    for turn in range(rounds + 1):
        for name, job in jobs.items():
            time.sleep(0.05)
            for _ in range(burst):
                began = time.perf_counter()
                job()
                if turn:  # The first round warms up.
                    times[name].append(time.perf_counter() - began)
    return {name: statistics.median(values) for name, values in times.items()}


def print_ratios(title, seconds, pictures=1):
    """The first entry is ours."""
    print(f"\n{title}")
    ours = next(iter(seconds.values()))
    for name, value in seconds.items():
        rate = pictures / value
        print(f"  {name:46} {1000 * value:8.1f} ms {rate:7.1f} pictures/s {value / ours:6.2f}x")


def measured(*arguments, cwd=None):
    """Seconds and peak megabytes of a new Python process. It needs Linux or macOS."""
    command = [sys.executable, *map(str, arguments)]
    # A child's peak starts at its parent's size, so a small go-between starts it.
    between = (
        "import resource as r, subprocess as s, sys, time; t = time.perf_counter();"
        "s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
        "print(time.perf_counter() - t, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    result = subprocess.run(
        [sys.executable, "-c", between, *command], cwd=cwd, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stderr)
    seconds, peak = map(float, result.stdout.split())
    return seconds, peak / (1e6 if platform.system() == "Darwin" else 1e6 / 1024)


def ultralytics_or_none(folder):
    os.environ["YOLO_CONFIG_DIR"] = str(folder)
    try:
        with patch.dict(os.environ):  # It sets OMP_NUM_THREADS to 1, which our detectors obey.
            import ultralytics
    except ModuleNotFoundError:
        print("Ultralytics is not installed, so it is left out.")
        return None
    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()  # Or it would download one.
    return ultralytics
