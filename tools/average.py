"""Averages a run's best model with the bundled one: python tools/average.py RUN OUT.safetensors

The run must have started from that bundled model. The mean is scored and calibrated on the run's
validation pictures, and `tools/bundle.py` takes the file.
"""

import sys
from pathlib import Path

import torch

from multibox.model.files import load_model, save_model
from multibox.training.distributed import ProcessGroup
from multibox.training.run.folder import load_run_data, validation_names
from multibox.training.validation import Validator


def average(run: Path, out: Path) -> None:
    """Write the mean of the two models' weights, and print its validation scores."""
    network, manifest = load_model(run)
    bundled = load_model(manifest.spec.name).network.state_dict()
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(bundled[name], 0.5)
    network.spec = network.spec.with_calibration(None)
    names, splits = validation_names(run), load_run_data(run).splits
    samples = [s for split in splits if split != "test" for s in splits[split] if s.name in names]
    validator = Validator(samples, network.spec, ProcessGroup(torch.device("cpu")), cache_bytes=0)
    result = validator.validate(network, manifest.training)
    print(
        f"{len(samples)} pictures: voc07_map {result.voc07_map:.4f}, voc_map {result.voc_map:.4f}"
    )
    save_model(result.model, out)


if __name__ == "__main__":
    average(*map(Path, sys.argv[1:]))
