"""What runs on a CUDA GPU, against the same work on the CPU. Without one, all of it is skipped."""

import numpy as np
import pytest
import torch
from helpers import log_of, shapes_picture, tiny_base
from torch import distributed

import multibox
from multibox.core.boxes import pairwise_iou
from multibox.core.errors import MultiboxError
from multibox.model.files import describe, load_model, save_model
from multibox.model.weights.locate import SAMPLE_PHOTO
from multibox.training.batches.augment import augment
from multibox.training.batches.loader import Loader
from multibox.training.distributed import ProcessGroup
from multibox.training.learner import Learner
from multibox.training.objectives import OBJECTIVES
from multibox.training.options import TrainOptions
from multibox.training.recipes import STRONG, choose_recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
CPU, GPU = torch.device("cpu"), torch.device("cuda")
SHORT = {"epochs": 20, "size": (160, 96), "colour": False}


@pytest.fixture
def batch(shapes):
    loader = Loader(multibox.load_dataset(shapes).splits["train"], (160, 96), 0)
    [(pixels, chosen)] = loader.batches([range(16)])
    return pixels, loader.targets(chosen, 2)


def recipe_of(network, device):
    return choose_recipe(network.spec, 5000, ProcessGroup(device), TrainOptions())


def score_of(run):
    return float(log_of(run)[-1]["voc_map"])


@pytest.mark.parametrize("model", ["lite", "classic"])
def test_the_gpu_is_the_default_and_finds_what_the_cpu_does(model):
    detector, photo = multibox.Detector(model), SAMPLE_PHOTO
    assert detector.runtime.name == "torch on cuda"
    exact = multibox.Detector(model, device="cpu", runtime="torch")(photo)
    assert len(exact)
    for found in detector([photo] * 40, score=0.3):
        overlaps = pairwise_iou(exact.xyxy, found.xyxy)
        twin = (overlaps * (exact.class_id[:, None] == found.class_id)).argmax(axis=1)
        assert (overlaps[range(len(exact)), twin] > 0.95).all()
        np.testing.assert_allclose(found.confidence[twin], exact.confidence, atol=0.01)


def test_batches_reach_the_gpu_whole_while_it_is_busy(shapes):
    samples = multibox.load_dataset(shapes).splits["train"]
    order = np.random.default_rng(0).integers(len(samples), size=(60, 16)).tolist()
    busy, sums = torch.ones(4096, 4096, device=GPU), []
    for pixels, _ in Loader(samples, (160, 96), 2**30, threads=4, gpu=GPU).batches(order):
        busy @ busy
        sums.append(pixels.sum(dim=(1, 2, 3)))
    exact = [
        pixels.sum(dim=(1, 2, 3)) for pixels, _ in Loader(samples, (160, 96), 0).batches(order)
    ]
    assert torch.equal(torch.stack(sums).cpu(), torch.stack(exact))


def test_augmentation_is_the_cpus(batch):
    def augmented(device):
        torch.manual_seed(0)
        images, targets = augment(batch[0].to(device), batch[1], (128, 64), STRONG)
        return images.cpu(), targets.boxes

    torch.testing.assert_close(augmented(GPU), augmented(CPU), atol=0.05, rtol=0)


@pytest.mark.parametrize("model", ["lite", "classic"])
def test_the_loss_and_its_gradient_are_the_cpus(batch, model):
    network, (pixels, targets) = load_model(model).network, batch
    loss = OBJECTIVES[(recipe := recipe_of(network, CPU)).objective].load(recipe)
    with torch.no_grad():
        predictions, priors = network(pixels.float()), network.priors((160, 96))

    def result(device):
        given = predictions._make(x.to(device, copy=True).requires_grad_() for x in predictions)
        terms = loss(given, priors.to(device), targets.to(device), (160, 96)).terms
        return [
            x.cpu() for x in (*terms.values(), *torch.autograd.grad(sum(terms.values()), given))
        ]

    torch.testing.assert_close(result(GPU), result(CPU), atol=1e-4, rtol=1e-3)


def test_a_step_of_lite_never_waits_for_the_gpu(batch):
    network = load_model("lite").network
    learner = Learner(network, recipe_of(network, GPU), ProcessGroup(GPU))
    learner.step(*batch, 0, 0.5)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = learner.step(*batch, 1, 0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(term.isfinite() for term in terms.values())


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_run_is_stopped_and_resumed_and_scores_the_same_on_the_cpu(
    shapes, monkeypatch, precision
):
    def stop(row):
        if row["epoch"] > 8:
            raise KeyboardInterrupt

    monkeypatch.setattr(ProcessGroup, "precision", lambda *_: precision)
    with pytest.raises(KeyboardInterrupt):
        multibox.train(shapes, out="run", callback=stop, **SHORT)
    run = multibox.train(shapes, out="run", resume=True)
    assert score_of(run) > 0.9
    on_gpu, on_cpu = (
        multibox.evaluate(shapes, multibox.Detector(run, device=device)).coco_ap
        for device in ("cuda", "cpu")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=0.02)


def test_classic_learns_with_the_papers_loss(shapes, no_report):
    assert score_of(multibox.train(shapes, "classic", epochs=15, colour=False)) > 0.8


def test_the_papers_recipe_lowers_the_loss_of_ssd300(shapes, no_report):
    log = log_of(multibox.train(shapes, "ssd300", paper=True, init="random", epochs=20))
    assert float(log[-1]["conf_loss"]) < float(log[0]["conf_loss"])


def test_base_learns_with_its_backbone_running_at_every_step(shapes, no_report):
    save_model(describe(tiny_base()), "start.safetensors")
    assert score_of(multibox.train(shapes, "start.safetensors", **SHORT | {"epochs": 40})) > 0.5


def test_a_kept_branch_runs_beside_the_new_one(shapes):
    run = multibox.train(shapes, keep="person", **SHORT)
    detector, (picture, rows) = multibox.Detector(run), shapes_picture(np.random.default_rng(1))
    assert "person" in detector(SAMPLE_PHOTO).class_name
    assert sorted(detector(picture).class_name) == sorted(("red", "blue")[r[0]] for r in rows)


def test_a_batch_that_does_not_fit_is_explained(shapes):
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(MultiboxError, match="ran out of memory"):
            multibox.train(shapes, size=1024, batch=48, epochs=1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_step_and_the_exchanges_go_through_nccl(batch, tmp_path):
    """NCCL takes one process for each GPU, so a group of one poses as a larger one."""
    distributed.init_process_group("nccl", (tmp_path / "group").as_uri(), rank=0, world_size=1)
    try:
        network, processes = load_model("lite").network, ProcessGroup(GPU, 0, 2)
        learner = Learner(network, recipe_of(network, GPU), processes)
        losses = [sum(learner.step(*batch, number, 0.5).values()) for number in range(20)]
        processes.copy_buffers(learner.average)
        assert losses[-1] < losses[0] and processes.broadcast("text") == "text"
    finally:
        distributed.destroy_process_group()
