"""RandomCrop and RandomVerticalFlip against torchvision."""

from unittest import mock

import numpy as np
import pytest
import torch
from torchvision import transforms as vision

import gpuaug
from gpuaug import CenterCrop, RandomCrop, Resize
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import shapes_of
from gpuaug.transforms.plan import Plan
from tests.support.references import levels
from tests.support.shards import encode, load, picture, rgb, samples

PIPELINES = {
    "plain": lambda t: [t.RandomCrop((17, 20))],
    "cifar": lambda t: [t.RandomCrop(20, 3)],
    "uneven padding, flipped first": lambda t: [
        t.RandomVerticalFlip(1),
        t.RandomHorizontalFlip(1),
        t.RandomCrop((19, 22), (1, 2, 3, 5)),
    ],
    "if needed": lambda t: [t.RandomCrop((26, 30), (1, 0), pad_if_needed=True)],
    "after a resize": lambda t: [t.Resize(13), t.RandomCrop(14, 2), t.RandomVerticalFlip(1)],
    "before a resize": lambda t: [t.RandomCrop(20, 3), t.Resize(15)],
    "crop, resize, pad": lambda t: [t.CenterCrop(12), t.Resize(16), t.RandomCrop(16, 3)],
    "crop of a padded crop": lambda t: [t.RandomCrop(22, 3), t.CenterCrop(18)],
    "wholly in the padding": lambda t: [t.Resize((5, 6)), t.RandomCrop(2, 4)],
}


def outcomes(steps, image):
    """Everything that torchvision can make of the image: its crop at each place."""
    counts = []

    def run(*corner):
        def randint(low, high, size):
            counts.append(high)
            return torch.tensor(next(places))

        places = iter(corner)
        with mock.patch("torch.randint", randint):
            return np.asarray(vision.Compose(steps)(image))

    run(0, 0)
    return np.array([run(*corner) for corner in np.ndindex(*counts)], np.float64)


@pytest.mark.parametrize("name", PIPELINES)
def test_every_crop_is_one_of_torchvisions(place, name):
    data = encode(picture(0, 21, 24), quality=95)
    allowed = outcomes(PIPELINES[name](vision), rgb(data))
    (batch,) = load(gpuaug.InMemory([data] * 8), 8, transform=PIPELINES[name](gpuaug), **place)
    errors = np.array([np.abs(allowed - levels(row)).max((1, 2, 3)) for row in batch.images])
    assert errors.min(1).max() <= 1.5
    assert len(set(errors.argmin(1))) > 1


@pytest.mark.parametrize(
    ("crop", "tops", "lefts"),
    [
        (RandomCrop(4), range(3), range(6)),
        (RandomCrop(6, (1, 2, 0, 1)), range(-2, 2), range(-1, 4)),
        (RandomCrop((9, 8), pad_if_needed=True), range(-3, 1), range(2)),
    ],
)
def test_every_place_is_equally_likely(crop, tops, lefts):
    stats = pytest.importorskip("scipy.stats")
    geometry = Plan(crop).draw_geometry(
        shapes_of([(6, 9)] * 4000), RandomKey(0, 0, 0), np.arange(4000)
    )
    corners, counts = np.unique(
        geometry.seen[["top", "left"]][:, 0].tolist(), axis=0, return_counts=True
    )
    assert corners.tolist() == [[top, left] for top in tops for left in lefts]
    assert stats.chisquare(counts).pvalue > 0.001


def test_the_two_flips_come_at_their_rates_and_independently():
    stats = pytest.importorskip("scipy.stats")
    image = np.array([[0, 1], [2, 3]], np.uint8)
    flips = [gpuaug.RandomVerticalFlip(0.3), gpuaug.RandomHorizontalFlip()]
    corners = gpuaug.Augment(flips)([image] * 2000, seed=0)[:, 0, 0, 0].mul(255).round().long()
    expected = 2000 * np.array([0.35, 0.35, 0.15, 0.15])
    assert stats.chisquare(corners.bincount().numpy(), expected).pvalue > 0.001


def test_a_vertical_flip_of_a_scaled_decode_is_the_unflipped_one_upside_down():
    source, steps = gpuaug.InMemory([encode(picture(0, 131, 150))]), [Resize(16), CenterCrop(13)]
    (plain,), (flipped,) = (
        load(source, transform=[*steps, gpuaug.RandomVerticalFlip(p)], decode="scaled")
        for p in (0, 1)
    )
    assert (plain.images.flip(2) - flipped.images).abs().max() <= 1.01 / 255
    assert not flipped.flipped.any()


def test_an_image_smaller_than_the_crop_is_a_bad_sample():
    images, steps = [picture(0), picture(1, 29, 64), picture(2)], [RandomCrop(32, 1), Resize(8)]
    complaint = r"is 29 high and 64 wide, which is too small for RandomCrop\(\(32, 32\)\).*pad_if"
    with pytest.raises(gpuaug.DataError, match=f"sample '1' {complaint}"):
        list(load(gpuaug.InMemory(images), transform=steps))
    with pytest.raises(gpuaug.SettingsError, match=rf"images\[1\] {complaint}"):
        gpuaug.Augment(steps)(images)
    kept = samples(gpuaug.InMemory(images, [0, 1, 2]), transform=steps, on_error="skip")
    assert [label for _, label in kept] == [0, 2]


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: RandomCrop(8, pad_if_needed=True, fill=(0, 9)), "fill"),
        (lambda: RandomCrop(8, padding_mode="mirror"), "padding_mode must be one of"),
        (lambda: RandomCrop(8, (1, 2, 3)), "1, 2 or 4 numbers"),
        (lambda: RandomCrop(8, -1), "padding must be"),
        (lambda: gpuaug.RandomVerticalFlip(2), "probability"),
        (lambda: Plan([Resize((8, 9)), RandomCrop(9)]), r"larger than the \(8, 9\)"),
        (lambda: Plan([CenterCrop(8), RandomCrop(8, 1)]), "RandomCrop pads what CenterCrop"),
        (lambda: Plan([RandomCrop(8), CenterCrop(9)]), "CenterCrop pads what RandomCrop"),
        (lambda: Plan([CenterCrop(8), RandomCrop(9, pad_if_needed=True)]), "would show the photo"),
    ],
)
def test_what_cannot_be_fused_is_refused_by_name(build, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        build()
