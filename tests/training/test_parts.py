from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch
from helpers import TINY_MODEL, sample, shapes_dataset
from msgspec.structs import replace

from multibox import load_dataset
from multibox.model.designs import DESIGNS
from multibox.model.files import load_model
from multibox.model.network import SSD
from multibox.training.batches.loader import Loader
from multibox.training.cpu import freeze
from multibox.training.distributed import ProcessGroup
from multibox.training.learner import Learner
from multibox.training.optimizers import Muon, build_optimizers, orthogonalise
from multibox.training.options import TrainOptions
from multibox.training.recipes import STRONG, choose_recipe
from multibox.training.run.folder import RunFolder
from multibox.training.setup.build import start_run
from multibox.training.setup.network import carry_over, choose_size

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", ["lite", "ssd300-pool6"])
def test_score_rows_are_carried_over_by_name(name):
    spec = replace(DESIGNS[name], size=(64, 64))
    old = SSD(replace(spec, classes=("cat", "dog"))).eval()
    new = SSD(replace(spec, classes=("Dog", "fox"))).eval()
    assert carry_over(old, new) == 1
    images, first = torch.rand(1, 3, 64, 64) * 255, spec.first_class
    before, after = old(images), new(images)
    torch.testing.assert_close(after.offsets, before.offsets)
    torch.testing.assert_close(after.logits[..., :first], before.logits[..., :first])
    torch.testing.assert_close(after.logits[..., first], before.logits[..., first + 1])
    torch.testing.assert_close(
        after.logits[..., first + 1], before.logits[..., first:].mean(-1), atol=1e-4, rtol=1e-5
    )


def test_freezing_changes_no_output_and_no_stored_weight():
    network, images = load_model("lite").network, torch.rand(1, 3, 64, 64) * 255
    expected, stored = network(images), {k: v.clone() for k, v in network.state_dict().items()}
    freeze(network, 8)
    assert not network.features.backbone.conv_stem.weight.requires_grad
    assert network.features.backbone.blocks[3][0].pw_exp.conv.weight.requires_grad
    torch.testing.assert_close(network.eval()(images), expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(network.state_dict(), stored, atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_orthogonalising_agrees_with_the_svd(shape):
    torch.manual_seed(0)
    matrix = torch.randn(shape)
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalise([matrix])[0] - u @ v, 2) < 0.35


def test_orthogonalising_in_batches_agrees_with_the_plain_iteration():
    torch.manual_seed(0)
    low_rank = torch.randn(32, 2) @ torch.randn(2, 90)
    matrices = [torch.randn(32, 90), 1e-4 * torch.randn(64, 32), torch.randn(5, 5), low_rank]
    matrices += [torch.logspace(0, -4, 32)[:, None] * torch.randn(32, 200), torch.zeros(32, 40)]
    for ours, matrix in zip(orthogonalise(matrices), matrices, strict=True):
        x = matrix.double() / (matrix.norm() + 1e-7)
        for _ in range(5):
            gram = x @ x.T
            x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
        torch.testing.assert_close(ours.double(), x, atol=0.005, rtol=0)


def test_a_step_reads_nothing_back_from_the_device(shapes, monkeypatch):
    """The meta device holds no values, so it refuses whatever would make a GPU wait."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr("multibox.training.learner._seed", lambda *_: None)
    monkeypatch.setattr("multibox.training.optimizers.AdamW", partial(_unfused, torch.optim.AdamW))
    network, processes = load_model(TINY_MODEL).network, ProcessGroup(torch.device("meta"))
    learner = Learner(
        network, choose_recipe(network.spec, 5000, processes, TrainOptions()), processes
    )
    loader = Loader(load_dataset(shapes).splits["val"], network.spec.size, 0)
    [(pixels, chosen)] = loader.batches([range(8)])
    targets = loader.targets(chosen, 2)._replace(unlabelled=torch.zeros(8, 2, dtype=torch.bool))
    assert learner.recipe.augmentation.mosaic
    assert all(term.is_meta for term in learner.step(pixels, targets, 0, 0.5).values())


def _unfused(optimizer, *groups, fused, **settings):
    return optimizer(*groups, **settings)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_learns_as_float32_does(shapes, precision):
    spec = replace(DESIGNS["ssd300-pool6"], size=(32, 32))
    loader = Loader(load_dataset(shapes).splits["val"], spec.size, 0)
    [(pixels, chosen)] = loader.batches([[0, 1]])
    recipe = choose_recipe(spec, 2, ProcessGroup(CPU), TrainOptions(paper=True))

    def one_step(precision):
        torch.manual_seed(0)
        learner = Learner(SSD(spec), replace(recipe, precision=precision), ProcessGroup(CPU))
        if precision == "float16":  # The first scale may overflow, which would skip the step.
            learner.restore(learner.state() | {"loss_scale": torch.tensor(64.0)})
        head = learner.network.loc[0].weight
        before = head.detach().clone()
        return learner.step(pixels, loader.targets(chosen, 20), 0, 0.5), head.detach() - before

    (loss, move), (exact_loss, exact_move) = one_step(precision), one_step("float32")
    torch.testing.assert_close(loss, exact_loss, rtol=0.02, atol=0)
    assert 0 < (move - exact_move).norm() < 0.1 * exact_move.norm()


def test_the_cache_is_bounded_and_changes_nothing(shapes, monkeypatch):
    from multibox.training.batches import loader

    samples, reads = load_dataset(shapes).splits["val"], []
    read = loader.read_picture
    monkeypatch.setattr(loader, "read_picture", lambda *args: reads.append(1) or read(*args))
    small = Loader(samples, (40, 30), cache_bytes=5 * 40 * 30 * 3)
    [(first, _)], [(second, _)] = (small.batches([range(12)]) for _ in range(2))
    assert torch.equal(first, second)
    assert len(reads) == 12 + 7


def test_the_papers_recipe():
    recipe = choose_recipe(DESIGNS["ssd300"], 5000, ProcessGroup(CPU), TrainOptions(paper=True))
    assert recipe.epochs * 5000 / recipe.batch == 60_000
    assert (recipe.batch, recipe.optimizer, recipe.weight_decay, recipe.frozen_stride) == (
        32,
        "sgd",
        5e-4,
        0,
    )
    rates = [recipe.lr_at(step / 60_000) for step in (1000, 39_999, 40_001, 50_001)]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-5])


def test_stages_are_parts_of_one_falling_schedule():
    def recipe(*stage):
        return choose_recipe(
            DESIGNS["lite"], 50_000, ProcessGroup(CPU), TrainOptions(stage=stage), 20
        )

    assert recipe(1, 1).lr == 0.003
    rates = [recipe(stage, 3).lr_at(progress) for stage in (1, 2, 3) for progress in (0.5, 1)]
    assert rates == pytest.approx([0.0025, 0.002, 0.0015, 0.001, 0.0005, 0.00003])
    assert len({recipe(stage, 3).seed for stage in (1, 2, 3)}) == 3


@pytest.mark.parametrize(("known", "has_mosaics"), [(None, False), (19, False), (20, True)])
def test_a_cpu_adds_mosaics_to_very_large_data_only_for_known_classes(known, has_mosaics):
    recipe = choose_recipe(DESIGNS["lite"], 50_000, ProcessGroup(CPU), TrainOptions(), known)
    assert bool(recipe.augmentation.mosaic) == has_mosaics


def test_very_large_data_is_seen_at_four_sizes_in_turn():
    recipe = choose_recipe(DESIGNS["lite"], 50_000, ProcessGroup(CPU), TrainOptions())
    assert [recipe.size_at(0.9, (416, 416), n)[0] for n in range(5)] == [416, 384, 352, 320, 416]


def test_the_input_grows_to_its_full_size():
    recipe = choose_recipe(DESIGNS["lite"], 5000, ProcessGroup(CPU), TrainOptions())
    sides = [recipe.size_at(p, (320, 320))[0] for p in (0, 0.3, 0.5, 0.7, 0.8, 1)]
    assert sides == [192, 224, 256, 288, 320, 320]


@pytest.mark.parametrize(
    ("picture", "side", "expected"),
    [
        ((640, 480), 100, (320, 320)),
        ((1000, 1000), 10, (448, 448)),
        ((1920, 1080), 300, (416, 256)),
    ],
)
def test_the_size_suits_the_data(picture, side, expected):
    samples = [sample([[0, 0, side, side]], size=picture)]
    assert choose_size(DESIGNS["lite"], samples, CPU) == expected
    assert choose_size(DESIGNS["ssd300"], samples, CPU) == (300, 300)


def test_very_large_data_keeps_the_size_of_the_starting_model():
    source, one = load_model("lite").at_size((480, 480)), [sample([[0, 0, 999, 999]])]
    sizes = [choose_size(DESIGNS["lite"], one * n, CPU, source) for n in (100, 20_000)]
    assert sizes == [(320, 320), (480, 480)]


def test_a_muon_step_on_paper():
    weight = torch.nn.Parameter(torch.ones(2, 4, 1, 1))
    weight.grad = torch.tensor([[3.0, 0, 0, 0], [0, -3, 0, 0]])[..., None, None]
    optimizer = Muon([{"params": [weight], "lr": 0.1, "weight_decay": 0.5}])
    optimizer.step()
    # Two equal singular values start at sqrt(1/2), and each iteration maps them by a quintic.
    value = 0.5**0.5
    for _ in range(5):
        value = 3.4445 * value - 4.775 * value**3 + 2.0315 * value**5
    expected = (1 - 0.1 * 0.5) - 0.1 * 0.2 * 4**0.5 * value * weight.grad.sign()
    torch.testing.assert_close(weight.detach(), expected)
    torch.testing.assert_close(optimizer.state[weight]["momentum"], 0.1 * weight.grad)


def one_batch(shapes, size):
    loader = Loader(load_dataset(shapes).splits["val"], size, 0)
    [(pixels, chosen)] = loader.batches([[0, 1]])
    return pixels, loader.targets(chosen, 2)


def test_an_overflow_in_one_optimiser_stops_both(shapes):
    network = load_model(TINY_MODEL).network
    recipe = choose_recipe(network.spec, 2, ProcessGroup(CPU), TrainOptions())
    learner = Learner(network, replace(recipe, precision="float16"), ProcessGroup(CPU))
    learner.restore(learner.state() | {"loss_scale": torch.tensor(4.0)})
    network.loc[0].bias.register_hook(lambda gradient: gradient * torch.inf)
    before = [weight.detach().clone() for weight in network.parameters()]
    learner.step(*one_batch(shapes, network.spec.size), 0, 0.5)
    torch.testing.assert_close([*network.parameters()], before, atol=0, rtol=0)
    assert learner.state()["loss_scale"] == 2


def test_vgg_learns_with_the_multibox_objective(shapes):
    torch.manual_seed(0)
    spec = replace(DESIGNS["ssd300-pool6"], size=(48, 32), classes=("red", "blue"))
    plain = {"mirror": False, "colour": False, "zoom_out": False, "patches": False}
    recipe = choose_recipe(spec, 2, ProcessGroup(CPU), TrainOptions(rate=2e-3, **plain))
    assert recipe.objective == "multibox"
    learner = Learner(SSD(spec), replace(recipe, precision="float32"), ProcessGroup(CPU))
    batch = one_batch(shapes, spec.size)
    first, *_, last = (learner.step(*batch, number, 0.1) for number in range(12))
    assert last["conf"] < 0.7 * first["conf"] and last["loc"] < 0.5 * first["loc"]


@pytest.mark.parametrize(
    ("switch", "changes"),
    [
        ("mirror", {"mirror": False}),
        ("colour", {"colour": False}),
        ("zoom_out", {"zoom_out": 1, "mosaic": 0}),
        ("patches", {"patch_ious": ()}),
    ],
)
def test_each_switch_reaches_the_recipe(cli, shapes, monkeypatch, switch, changes):
    asked = []
    monkeypatch.setattr(
        "multibox.workflows.train._run", lambda _, options, *rest: asked.append(options) or Path()
    )
    assert cli("train", shapes, f"--no-{switch.replace('_', '-')}").code == 0
    recipe = choose_recipe(DESIGNS["lite"], 5000, ProcessGroup(CPU), *asked)
    assert recipe.augmentation == replace(STRONG, **changes)


@pytest.mark.parametrize(
    ("names", "init", "faster"),
    [
        (("dog", "fox"), None, True),
        (("dog", "sofa"), None, False),
        (("dog", "fox"), "random", False),
    ],
)
def test_the_class_head_learns_faster_only_for_classes_that_a_detector_lacks(names, init, faster):
    data = load_dataset(shapes_dataset(Path("data"), names=names, train=2, val=1))
    loop = start_run(
        data, TrainOptions(init=init, size=96), RunFolder(Path("run")), ProcessGroup(CPU)
    )
    network = SSD(loop.state.spec)
    shares = {
        weight: group["share"]
        for optimizer in build_optimizers(network, loop.state.recipe)
        for group in optimizer.param_groups
        for weight in group["params"]
    }
    assert (shares[network.conf[0].weight] > shares[network.loc[0].weight]) == faster
