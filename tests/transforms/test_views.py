"""Several views of each sample, and colour, through the public API."""

import numpy as np
import pytest
import torch
from torchvision.transforms import functional as vision

import gpuaug
from tests.support.references import assert_same, levels, pillow
from tests.support.shards import jpegs, load, picture, rgb

FLIP = gpuaug.RandomHorizontalFlip()
LARGE = [gpuaug.RandomResizedCrop(40, (0.4, 1)), FLIP]
SMALL = [gpuaug.RandomResizedCrop((12, 20), (0.05, 0.3)), FLIP]
JITTER = gpuaug.ColorJitter(0.4, 0.4, 0.2, 0.1)


def test_each_view_is_pillows_crop_of_its_own_box_from_one_decode(synthetic, place):
    data = load(synthetic[:1], 8, transform=gpuaug.Views(LARGE, SMALL, SMALL), **place)
    (batch,), photos = data, jpegs(synthetic[:1])
    assert [view.shape[2:] for view in batch.images] == [(40, 40), (12, 20), (12, 20)]
    for images, boxes, flips in zip(batch.images, batch.boxes, batch.flipped, strict=True):
        for key, image, box, flipped in zip(batch.sample_keys, images, boxes, flips, strict=True):
            right = pillow(rgb(photos[key]), box, flipped, image.shape[1:])
            assert np.abs(levels(image) - right).max() <= 1.5
    assert not torch.equal(batch.boxes[1], batch.boxes[2])
    assert data.stats()["seek_decodes"] + data.stats()["ordinary_decodes"] == 8


def test_the_first_view_is_what_its_steps_give_alone(small):
    both = load(small, transform=[gpuaug.Views([[*LARGE, JITTER], SMALL]), gpuaug.Normalize()])
    alone = load(small, transform=[*LARGE, JITTER, gpuaug.Normalize()])
    assert_same([batch.images[0] for batch in both], [batch.images for batch in alone])


@pytest.mark.parametrize("listed", [False, True])
def test_augment_gives_the_datasets_views(place, listed):
    photos = np.stack([picture(seed) for seed in range(3)])
    views = gpuaug.Views([*LARGE, JITTER], SMALL, gpuaug.CenterCrop(30))
    (batch,) = load(gpuaug.InMemory(photos), transform=views, seed=5, **place)
    given = torch.from_numpy(photos).permute(0, 3, 1, 2).to(place["device"])
    assert_same(gpuaug.Augment(views, **place)([*given] if listed else given, seed=5), batch.images)


def test_neighbours_of_one_size_lie_end_to_end_and_may_change_in_place(place):
    views = gpuaug.Views(SMALL, SMALL, [*SMALL, JITTER], LARGE)
    *small, large = gpuaug.Augment(views, **place)([picture(0), picture(1)])
    offsets = [view.data_ptr() - small[0].data_ptr() for view in small]
    assert offsets == [0, small[0].nbytes, 2 * small[0].nbytes]
    assert large.untyped_storage().nbytes() == large.nbytes

    weight = torch.ones((), requires_grad=True)
    loss = (weight * small[0]).sum()
    small[1].zero_()
    loss.backward()
    assert weight.grad.item() == pytest.approx(small[0].sum().item())


@pytest.mark.kernel
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_equal_views_share_their_launches_and_keep_their_own_draws(
    monkeypatch, on_kernel, memory_format
):
    from gpuaug.kernels import resize

    launch, calls = resize.resize, []
    monkeypatch.setattr(resize, "resize", lambda *a, **k: calls.append(launch(*a, **k)))
    # Nothing is resized, since the colours would amplify the CPU's rounding of that.
    view = [gpuaug.RandomCrop((12, 20)), FLIP, JITTER, gpuaug.RandomErasing(0.7)]
    views = gpuaug.Views(view[:2], view, view, view, gpuaug.RandomCrop(9))
    photos = [picture(0), picture(1)]
    found = gpuaug.Augment(views, memory_format=memory_format, **on_kernel)(photos, seed=2)
    assert len(calls) == 3
    expected = gpuaug.Augment(views, backend="cpu")(photos, seed=2)
    torch.testing.assert_close([view.cpu() for view in found], expected, rtol=0, atol=0.002 / 255)


def test_colour_follows_the_crop_and_precedes_normalize(place):
    steps = [gpuaug.ColorJitter(contrast=(1.5, 1.5)), gpuaug.RandomHorizontalFlip(1)]
    steps += [gpuaug.GaussianBlur(5, 1.0), gpuaug.Normalize(0.5, 0.25)]
    source = gpuaug.InMemory([picture(0)])
    (batch,) = load(source, transform=[gpuaug.CenterCrop(32), *steps], **place)
    image = vision.center_crop(vision.to_tensor(picture(0)), [32])
    image = vision.gaussian_blur(vision.adjust_contrast(image, 1.5).flip(2), [5, 5], [1.0])
    assert (batch.images[0].cpu() - (image - 0.5) / 0.25).abs().max() < 0.1 / 255


def test_colour_is_the_same_at_any_world_size_and_thread_count(small):
    settings = {"transform": gpuaug.Views([*SMALL, JITTER], [*SMALL, JITTER]), "drop_last": True}
    whole = [batch.images for batch in load(small, 6, threads=1, **settings)]
    ranks = [load(small, 3, rank=rank, world_size=2, threads=3, **settings) for rank in (0, 1)]
    joined = [
        [torch.cat(halves) for halves in zip(a.images, b.images, strict=True)]
        for a, b in zip(*ranks, strict=True)
    ]
    assert_same(joined, whole)


@pytest.mark.parametrize(
    ("transform", "complaint"),
    [
        (lambda: gpuaug.Views(), "at least one view"),
        (lambda: [FLIP, gpuaug.Views(LARGE)], "must come first"),
        (lambda: gpuaug.Views(LARGE, gpuaug.Views(SMALL)), "only once"),
        (lambda: [JITTER, *LARGE], "Move ColorJitter after RandomResizedCrop"),
        (lambda: [*LARGE, gpuaug.Normalize(), JITTER], "Normalize before ColorJitter"),
        (lambda: [*SMALL, gpuaug.GaussianBlur(25)], "reflects more"),
    ],
)
def test_what_cannot_be_fused_is_refused(small, transform, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        load(small, transform=transform())


def test_there_is_a_limit_on_views():
    assert len(gpuaug.Views(*[[]] * 256).views) == 256
    with pytest.raises(gpuaug.SettingsError, match="257 views, and the limit is 256"):
        gpuaug.Views([[]] * 257)
