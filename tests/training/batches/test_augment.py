import pytest
import torch
from helpers import targets
from msgspec.structs import replace
from torchvision.ops import box_iou

from multibox.training.batches.augment import (
    augment,
    crop,
    jitter_colour,
    mosaic,
    sample_patches,
    zoom_out,
)
from multibox.training.recipes import STRONG, Augmentation

OBJECT = [0.2, 0.3, 0.7, 0.9]
WHOLE = torch.tensor([[0.0, 0, 1, 1]])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def patches(needed, box=OBJECT):
    return sample_patches(WHOLE.expand(400, 4), targets(*[[box]] * 400), Augmentation((needed,)))


@pytest.mark.parametrize("needed", [0.1, 0.3, 0.5, 0.7])
def test_the_overlap_test_rejects_patches(needed):
    def overlaps(windows):
        return box_iou(windows[(windows != WHOLE).any(dim=1)], torch.tensor([[0.2, 0.3, 0.6, 0.7]]))

    assert overlaps(patches(needed, [0.2, 0.3, 0.6, 0.7])).min() >= needed
    assert overlaps(patches(0.0, [0.2, 0.3, 0.6, 0.7])).min() < max(needed, 0.2)


def test_where_no_patch_can_pass_the_picture_stays_whole():
    assert (patches(0.5, [0.5, 0.5, 0.51, 0.51]) == WHOLE).all()
    assert (patches(None) == WHOLE).all()


def test_patches_keep_to_their_area_and_aspect():
    windows = patches(0.0)
    width, height = (windows[:, 2:] - windows[:, :2]).T
    assert windows.min() >= 0 and windows.max() <= 1
    assert 0.1 <= (width * height).min() < 0.2 and (width * height).max() > 0.8
    assert 0.5 <= (width / height).min() < 0.6 and 1.7 < (width / height).max() <= 2


def test_half_of_the_pictures_zoom_out_up_to_four_times():
    canvas = zoom_out(torch.zeros(1000), 4)
    side = canvas[:, 2] - canvas[:, 0]
    assert (side > 1.001).float().mean() == pytest.approx(0.5, abs=0.05)
    assert 3.9 < side.max() <= 4
    assert (canvas[:, :2] <= 0).all() and (canvas[:, 2:] >= 1 - 1e-6).all()


def test_cropping_on_paper():
    objects = targets([[0.25, 0.25, 0.5, 0.5], [0.375, 0, 0.75, 0.5], [0, 0.25, 0.25, 0.625]])
    result = crop(objects, torch.tensor([[0, 0, 0.5, 0.5]]), mirror=torch.tensor([True]))
    assert result.valid.tolist() == [[True, False, True]]
    assert result.boxes[result.valid].tolist() == [[0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]]


@pytest.mark.parametrize("settings", [Augmentation(), STRONG])
@pytest.mark.parametrize("size", [(96, 64), (64, 96)])
def test_boxes_follow_their_pixels(settings, size):
    pixels = torch.zeros(32, 3, 100, 200, dtype=torch.uint8)
    pixels[:, 2, 30:90, 40:140] = 255
    images, moved = augment(
        pixels, targets(*[[OBJECT]] * 32), size, replace(settings, colour=False)
    )
    assert images.shape == (32, 3, size[1], size[0])
    for image, boxes, valid in zip(images, moved.boxes, moved.valid, strict=True):
        expected = torch.zeros(size[::-1], dtype=torch.bool)
        for x0, y0, x1, y1 in (boxes[valid] * torch.tensor(size * 2)).round().int().tolist():
            expected[y0:y1, x0:x1] = True
        blue = (image[2] > 127) & (image[0] < 60)
        assert expected.any()
        assert (blue ^ expected).sum() <= 2 * sum(size)


def test_with_everything_off_nothing_changes():
    pixels = torch.randint(0, 256, (4, 3, 32, 48), dtype=torch.uint8)
    plain = Augmentation(patch_ious=(), zoom_out=1, mirror=False, colour=False)
    images, moved = augment(pixels, targets(*[[OBJECT]] * 4), (48, 32), plain)
    torch.testing.assert_close(images, pixels.float(), atol=0.01, rtol=0)
    assert moved.boxes[0, 0].tolist() == pytest.approx(OBJECT)


def test_colour_jitter_varies_but_leaves_grey_grey():
    images = jitter_colour(torch.full((64, 3, 1, 1), 100.0))
    torch.testing.assert_close(images[:, 0], images[:, 2], atol=1e-3, rtol=0)
    assert images.std() > 5


def test_colour_jitter_turns_the_hue_and_scales_the_saturation():
    before = torch.tensor([150.0, 120, 105])
    after = jitter_colour(before.expand(2000, 3)[..., None, None].clone())[..., 0, 0]
    old, new = before - before.mean(), after - after.mean(dim=1, keepdim=True)
    degrees = torch.cosine_similarity(new, old[None]).clamp(max=1).acos().rad2deg()
    assert 17 < degrees.max() < 18.1
    assert (degrees < 0.1).float().mean() == pytest.approx(0.5, abs=0.05)
    # Contrast alone would scale the colour by 0.5 to 1.5.
    scale = new.norm(dim=1) / old.norm()
    assert 0.25 <= scale.min() < 0.4 and 1.9 < scale.max() <= 2.25


def test_a_mosaic_is_unlabelled_for_what_any_tile_is():
    objects = targets(*[[OBJECT]] * 4)._replace(unlabelled=torch.eye(4, 5, dtype=torch.bool))
    _, result = mosaic(torch.zeros(4, 3, 8, 8), objects, 0.25)
    assert result.unlabelled.int().tolist() == [[1, 1, 1, 1, 0], *torch.eye(4, 5).tolist()[1:]]
