"""Both backends against Pillow, torchvision and float64, through the public API."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as vision

import gpuaug
from gpuaug.sources.shards.paths import find_shards
from tests.conftest import GPU
from tests.support.references import assert_same, float64, levels, pillow, pillow_across_first
from tests.support.shards import encode, jpegs, load, picture, rgb

MEAN_ERROR = {"bilinear": 0.35, "bicubic": 0.4}
# From Pillow with its passes in the same order, which the CPU backend equals but for the division
# by 255. The kernel is within 0.1 of exact, and the cubic's weights add up to at most 1.3 in size,
# so Pillow's two roundings cost 0.5 * 1.3 + 0.5 levels.
WORST_IN_ORDER = {"triton": 1.25, "cpu": 0.001}
# From Pillow in the order that it chooses. The cubic has no such bound: it clamps between passes.
WORST_BILINEAR = {"triton": 1.5, "cpu": 1.001}


def compare_with_pillow(shards, place, interpolation):
    crop = gpuaug.RandomResizedCrop(224, interpolation=interpolation)
    data = load(shards, 8, transform=[crop, gpuaug.RandomHorizontalFlip()], **place)
    photos, largest, ordered, means = jpegs(find_shards(shards)), [], [], []
    for batch in data:
        rows = zip(batch.sample_keys, batch.images, batch.boxes, batch.flipped, strict=True)
        for key, image, box, flipped in rows:
            arguments = rgb(photos[key]), box, flipped, (224, 224), interpolation
            error = np.abs(levels(image) - pillow(*arguments))
            largest.append(error.max())
            means.append(error.mean())
            ordered.append(np.abs(levels(image) - pillow_across_first(*arguments)).max())
    print(
        f"{len(means)} photos: largest error {np.max(largest):.3f}, "
        f"in the same order {np.max(ordered):.3f}, mean {np.mean(means):.3f}"
    )
    assert len(means) == len(photos)
    assert np.mean(means) <= MEAN_ERROR[interpolation]
    assert np.max(ordered) <= WORST_IN_ORDER[place["backend"]]
    if interpolation == "bilinear":
        assert np.max(largest) <= WORST_BILINEAR[place["backend"]]


@pytest.mark.parametrize("interpolation", MEAN_ERROR)
def test_synthetic_photos_match_pillow(synthetic, place, interpolation):
    compare_with_pillow(synthetic[:1], place, interpolation)


@pytest.mark.parametrize("interpolation", MEAN_ERROR)
def test_real_photos_match_pillow(real, place, interpolation):
    shards = find_shards([real])
    # The interpreter takes a second for each bicubic photo, so it gets one shard.
    slow = place == {"backend": "triton", "device": "cpu"} and interpolation == "bicubic"
    compare_with_pillow(shards[:1] if slow else shards, place, interpolation)


@pytest.mark.parametrize("shape", [(7, 9), (35, 300), (200, 50), (40, 57)])
def test_the_worst_bicubic_pixel_is_bounded_where_every_edge_overshoots(place, shape):
    pixels = np.random.default_rng(0).choice(np.uint8([0, 255]), (*shape, 3))
    transform = gpuaug.Resize((33, 47), interpolation="bicubic")
    (batch,) = load(gpuaug.InMemory([pixels]), transform=transform, **place)
    right = pillow_across_first(Image.fromarray(pixels), (0, 0, *shape), False, (33, 47), "bicubic")
    assert np.abs(levels(batch.images[0]) - right).max() <= WORST_IN_ORDER[place["backend"]]


def check_random_crop(pixels, size, place, seed, **settings):
    transform = [gpuaug.RandomResizedCrop(size, **settings), gpuaug.RandomHorizontalFlip()]
    (batch,) = load(gpuaug.InMemory([pixels]), transform=transform, seed=seed, **place)
    found, box, flipped = levels(batch.images[0]), batch.boxes[0].tolist(), batch.flipped[0]
    right = pillow(Image.fromarray(pixels), box, flipped, size)
    assert np.abs(found - right).max() <= WORST_BILINEAR[place["backend"]]
    if place["backend"] == "triton":
        top, left, height, width = box
        exact = float64(pixels[top : top + height, left : left + width], size)
        assert np.abs((found[:, ::-1] if flipped else found) - exact).max() <= 0.1


@pytest.mark.parametrize("seed", range(30))
def test_random_crops_of_noise_match_pillow(place, seed):
    rng = np.random.default_rng(seed)
    shape = (1, 1) if seed == 0 else np.exp(rng.uniform(0, np.log(1500), 2)).astype(int)
    size = (96, 128) if GPU else tuple(rng.integers(np.divide(shape, 8) + 1, 240).tolist())
    check_random_crop(rng.integers(0, 256, (*shape, 3), np.uint8), size, place, seed)


def test_24_megapixels_match_pillow(place):
    pixels = np.random.default_rng(0).integers(0, 200, (4000, 6000, 3), np.uint8)
    pixels += (np.arange(6000) // 40 % 2 * 55).astype(np.uint8)[:, None]
    check_random_crop(pixels, (256, 256), place, 0, scale=(1, 1), ratio=(1.5, 1.5))


def torchvision_steps(steps):
    return vision.Compose([getattr(vision, name)(*args, **kwargs) for name, args, kwargs in steps])


def step(name, *args, **kwargs):
    return name, args, kwargs


FLIP = step("RandomHorizontalFlip", 1.0)
PIPELINES = {
    "validation": [step("Resize", 64), step("CenterCrop", 56)],
    "max_size": [step("Resize", [40], max_size=50), step("CenterCrop", (31, 45))],
    "flip first": [FLIP, step("Resize", 41), step("CenterCrop", 32)],
    "flip last": [step("Resize", 41), step("CenterCrop", 32), FLIP],
    "crop alone": [step("CenterCrop", (33, 50))],
    "crop first": [step("CenterCrop", 61), FLIP, step("Resize", 32)],
    "crop, same size, pad": [step("CenterCrop", 20), step("Resize", 20), step("CenterCrop", 33)],
    "no fixed size": [step("Resize", 24)],
}


@pytest.mark.parametrize("name", PIPELINES)
def test_steps_give_torchvisions_pixels(place, name):
    ours = [getattr(gpuaug, kind)(*args, **kwargs) for kind, args, kwargs in PIPELINES[name]]
    for shape in (75, 100), (131, 67), (20, 27), (3, 90):
        image = picture(0, *shape)
        right = np.asarray(torchvision_steps(PIPELINES[name])(image))
        (batch,) = load(gpuaug.InMemory([image]), transform=ours, **place)
        assert np.abs(levels(batch.images[0]) - right).max() <= WORST_BILINEAR[place["backend"]], (
            shape
        )


def test_the_default_transform_is_torchvisions_validation(synthetic, place):
    photos = jpegs(synthetic)
    batch = next(iter(load(synthetic, transform=None, **place)))
    for key, image in zip(batch.sample_keys, batch.images, strict=True):
        right = vision.CenterCrop(224)(vision.Resize(256)(rgb(photos[key])))
        assert np.abs(levels(image) - np.asarray(right)).max() <= WORST_BILINEAR[place["backend"]]


def test_a_sliver_is_not_enlarged_whole(place):
    sliver = np.zeros((1, 400_000, 3), np.uint8)  # Resize(256) of all of it would be 79 GB.
    sliver[0, 200_000:] = 255
    (batch,) = load(gpuaug.InMemory([sliver]), transform=None, **place)
    ramp = 255 * (np.arange(224) + 16.5) / 256
    assert np.abs(levels(batch.images[0]) - ramp[:, None]).max() <= 1


def test_a_crop_that_lies_wholly_in_padding_is_black(place):
    steps, image = [gpuaug.CenterCrop(200), gpuaug.RandomResizedCrop(16, (0.005, 0.01))], picture(0)
    (batch,) = load(gpuaug.InMemory([image, encode(image)] * 6), 12, transform=steps, **place)
    assert sum(not image.any() for image in batch.images) > 4
    for found, box in zip(batch.images[::2], batch.boxes[::2], strict=True):
        right = pillow_across_first(image, box, False, (16, 16), "bilinear")
        assert np.abs(levels(found) - right).max() <= WORST_IN_ORDER[place["backend"]]
    assert torch.equal(gpuaug.Augment(steps, **place)([image] * 12, seed=0)[::2], batch.images[::2])


def test_plain_bilinear_is_torchs(place):
    pixels = np.asarray(picture(0, 150, 200))
    transform = gpuaug.Resize((33, 47), antialias=False)
    (batch,) = load(gpuaug.InMemory([pixels]), transform=transform, **place)
    found = levels(batch.images[0])
    assert np.abs(found - float64(pixels, (33, 47), antialias=False)).max() <= 1.001
    assert np.abs(found - float64(pixels, (33, 47))).max() > 5


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_normalize_in_every_format(place, dtype, memory_format):
    image, mean, std = picture(0, 16, 24), (0.1, 0.5, 0.9), (0.2, 0.3, 2.0)
    transform = [gpuaug.RandomHorizontalFlip(1), gpuaug.Normalize(mean, std)]
    formats = {"dtype": dtype, "memory_format": memory_format}
    (batch,) = load(gpuaug.InMemory([image] * 2), transform=transform, **formats, **place)
    right = vision.Normalize(mean, std)(vision.ToTensor()(image)).flip(2).expand(2, -1, -1, -1)
    assert batch.images.dtype == dtype
    assert batch.images.device.type == batch.labels.device.type == place["device"]
    assert batch.images.is_contiguous(memory_format=memory_format)
    torch.testing.assert_close(
        batch.images.cpu().float(), right, rtol=torch.finfo(dtype).eps, atol=1e-5
    )


@pytest.mark.kernel
def test_the_backends_agree_on_everything_but_rounding(small, on_kernel):
    settings = {
        "transform": [gpuaug.RandomResizedCrop(32), gpuaug.RandomHorizontalFlip()],
        "masks": gpuaug.MultiBlockMask(4),
        "shuffle": True,
    }
    pairs = zip(load(small, **settings), load(small, **settings, **on_kernel), strict=True)
    for host, kernel in pairs:
        assert (host.pop("images") - kernel.pop("images").cpu()).abs().max() <= 1.01 / 255
        assert_same(host, kernel)
