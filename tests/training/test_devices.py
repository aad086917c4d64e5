"""Devices that this machine may lack, with stand-ins for torch's answers."""

import pytest
import torch

from multibox.model import devices
from multibox.model.devices import pick_device
from multibox.training import distributed
from multibox.training.distributed import ProcessGroup


@pytest.fixture
def touched(monkeypatch):
    used, ones = [], torch.ones
    monkeypatch.setattr(
        devices.torch, "ones", lambda n, device: used.append(str(device)) or ones(n)
    )
    return used


def have(monkeypatch, cuda=False, mps=False):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)


def test_an_apple_gpu_is_chosen_by_default(monkeypatch, touched):
    have(monkeypatch, mps=True)
    assert pick_device().type == "mps" and touched == ["mps"]


def test_a_gpu_that_torch_has_no_kernels_for_gives_way_to_the_cpu(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("no kernel image is available")

    have(monkeypatch, cuda=True)
    monkeypatch.setattr(devices.torch, "ones", no_kernel)
    assert pick_device().type == "cpu" and "no kernel image" in caplog.text


@pytest.mark.parametrize(("build", "cure"), [(None, "build for CUDA"), ("13.0", "CUDA 13.0")])
def test_a_card_that_torch_cannot_see_is_mentioned(monkeypatch, caplog, build, cure):
    have(monkeypatch)
    monkeypatch.setattr(torch.version, "cuda", build)
    for program, hidden, mentioned in [
        (None, False, False),
        ("a", True, False),
        ("a", False, True),
    ]:
        monkeypatch.setattr("shutil.which", {"nvidia-smi": program}.get)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        if not hidden:
            monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        assert pick_device().type == "cpu"
        assert (cure in caplog.text) == mentioned


def test_under_torchrun_a_process_has_its_own_gpu_and_share_of_the_cores(monkeypatch, touched):
    have(monkeypatch, cuda=True)
    settings = {"WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 4, "LOCAL_RANK": 3, "OMP_NUM_THREADS": 1}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(distributed, "available_cores", lambda: 32)
    assert ProcessGroup(pick_device(), 7, 8).threads == 8
    assert touched == ["cuda:3"]
