"""decode="scaled" against the exact path."""

import numpy as np
import pytest
from PIL import Image

import gpuaug
from tests.support.references import assert_same
from tests.support.shards import encode, load, tar, write


def waves(height, width):
    """So smooth that a reduced decode loses little, and so steep that a shift of a pixel shows."""
    y, x = np.mgrid[:height, :width]
    planes = [np.sin(y / 25), np.sin(x / 25), np.cos((x + y) / 40)]
    return Image.fromarray((127.5 + 120 * np.stack(planes, 2)).astype(np.uint8))


@pytest.fixture(scope="module")
def turned(tmp_path_factory):
    members = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        jpeg = encode(waves(401, 521), quality=98, subsampling=0, exif=exif)
        members.append((f"{orientation}.jpg", jpeg))
    return write(tmp_path_factory.mktemp("turned") / "a.tar", tar(members))


def both(source, transform, **settings):
    ways = ("exact", "scaled")
    return [next(iter(load(source, 250, transform=transform, decode=d, **settings))) for d in ways]


@pytest.mark.parametrize("side", [40, 80, 160])
def test_the_same_box_is_shown_at_every_reduction_and_orientation(turned, side):
    steps = [gpuaug.Resize(side), gpuaug.CenterCrop(side - 9), gpuaug.RandomHorizontalFlip()]
    exact, scaled = both(turned, steps)
    errors = 255 * (exact.images - scaled.images).abs().mean((1, 2, 3))
    assert errors.min() > 0 and errors.max() < 1  # A shift of one pixel costs 2.
    assert_same(exact.boxes, scaled.boxes)


@pytest.mark.kernel
def test_the_kernel_takes_reduced_crops(turned, on_kernel):
    settings = {"transform": gpuaug.RandomResizedCrop(32), "decode": "scaled"}
    (kernel,), (host,) = load(turned, 8, **settings, **on_kernel), load(turned, 8, **settings)
    assert 255 * (kernel.images.cpu() - host.images).abs().max() <= 1.5


@pytest.mark.parametrize(
    "transform",
    [
        gpuaug.Resize((201, 201)),
        [gpuaug.Resize(40), gpuaug.CenterCrop(60)],
        gpuaug.Views(gpuaug.Resize((20, 20)), gpuaug.CenterCrop(20)),
    ],
    ids=["under twice the output", "padded", "one view at full size"],
)
def test_what_may_not_be_reduced_is_exact(turned, transform):
    assert_same(*both(turned, transform))


def test_the_seek_index_changes_no_scaled_pixel(synthetic):
    crop = gpuaug.RandomResizedCrop(24)
    assert_same(both(synthetic, crop)[1], both(synthetic, crop, seek_index=False)[1])


@pytest.mark.parametrize("side", [224, 96])
def test_the_error_on_real_photos_is_as_documented(real, side):
    exact, scaled = both(real, gpuaug.RandomResizedCrop(side))
    errors = 255 * (exact.images - scaled.images).abs().flatten(1)
    errors = errors[errors.amax(1) > 0].numpy()
    mean, high = errors.mean(), np.percentile(errors, 99)
    print(f"{len(errors)} reduced: mean {mean:.2f}, 99% {high:.0f}, largest {errors.max():.0f}")
    assert mean < 1.5 and high < 12
