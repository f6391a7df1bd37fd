"""The CPU backend writes each layout, and an image in it is what that image alone comes out as."""

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug.backends.cpu.backend import CpuBackend
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import shapes_of
from gpuaug.core.values.layouts import Padded, Patches, arrange
from gpuaug.decode.photos import Arrays
from gpuaug.pipeline.rendering import output_of
from gpuaug.transforms.plan import Plan
from gpuaug.transforms.policies.timm import deit_policy

SIZES = [(12, 36), (48, 24), (12, 12), (36, 60)]
KEY = RandomKey(3, 0, 0)
STEPS = {
    "plain": [],
    "erasing": [gpuaug.RandomErasing(1.0, value=(0.1, 0.5, 0.9), count=(1, 3))],
    "everything": [
        gpuaug.RandomHorizontalFlip(),
        gpuaug.ColorJitter(0.4, 0.4, 0.2, 0.1),
        gpuaug.RandomAffine(20, translate=(0.2, 0.3), interpolation="bilinear"),
        gpuaug.RandAugment(6),
        gpuaug.GaussianBlur(5),
        gpuaug.Normalize(),
        gpuaug.RandomErasing(1.0, value="random"),
    ],
    "grey": [gpuaug.Grayscale(), gpuaug.Normalize(0.5, 0.25)],
}
FORMATS = [
    ("plain", torch.float32),
    ("erasing", torch.uint8),
    ("everything", torch.float16),
    ("everything", torch.float32),
    ("grey", torch.bfloat16),
]
MEMORY_FORMATS = [torch.contiguous_format, torch.channels_last]


def photo(size):
    return np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)


def backend_of(plan, dtype, layout, size=None, memory_format=torch.contiguous_format, frames=None):
    formats = {"dtype": dtype, "memory_format": memory_format, "device": torch.device("cpu")}
    return CpuBackend(
        [output_of(plan.views[0], size=size, layout=layout, frames=frames, **formats)]
    )


def render(backend, plan, sizes, key, drawn_for, arrangements=None):
    rows = np.arange(len(sizes))
    colours = plan.colours(key, len(sizes), [drawn_for])
    canvas = backend.canvas(len(sizes), colours, lambda: None, arrangements=arrangements)
    if sizes:
        images = Arrays(rows, [photo(size) for size in sizes])
        canvas.put(plan.draw_geometry(shapes_of(sizes), key, rows), images.fill)
    canvas.send([0] * len(sizes))
    return canvas.finish()[0][0]


def together(name, dtype, layout, sizes=SIZES, **formats):
    plan = Plan(STEPS[name], as_levels=dtype == torch.uint8)
    own = np.array(sizes, np.int64).reshape(-1, 2)
    arrangement = arrange(layout, own, plan.views[0].channels)
    return render(backend_of(plan, dtype, layout, **formats), plan, sizes, KEY, own, [arrangement])


def alone(name, dtype):
    """Each image by way of a fixed size, at its own position."""
    plan = Plan(STEPS[name], as_levels=dtype == torch.uint8)
    return [
        render(backend_of(plan, dtype, None, size), plan, [size], KEY.from_row(row), size)[0]
        for row, size in enumerate(SIZES)
    ]


@pytest.mark.parametrize(("name", "dtype"), FORMATS)
def test_a_list_has_the_images_end_to_end(name, dtype):
    expected = torch.cat([image.flatten() for image in alone(name, dtype)])
    assert torch.equal(together(name, dtype, "list"), expected)


@pytest.mark.parametrize("memory_format", MEMORY_FORMATS)
@pytest.mark.parametrize(("name", "dtype"), FORMATS)
@pytest.mark.parametrize("layout", [Padded(), Padded(multiple=7, center=True), Padded((49, 1100))])
def test_padding_is_zero_around_the_image(name, dtype, layout, memory_format):
    found = together(name, dtype, layout, memory_format=memory_format)
    assert found.is_contiguous(memory_format=memory_format)
    for row, image in zip(found, alone(name, dtype), strict=True):
        down, across = np.subtract(row.shape[1:], image.shape[1:])
        top, left = (down // 2, across // 2) if layout.center else (0, 0)
        margins = left, across - left, top, down - top
        assert torch.equal(row, torch.nn.functional.pad(image, margins))


@pytest.mark.parametrize("memory_format", MEMORY_FORMATS)
def test_a_fill_is_a_colour_that_gets_normalized(memory_format):
    layout = Padded(64, fill=(114, 7, 250), center=True)
    found = together("everything", torch.float32, layout, memory_format=memory_format)
    colour = np.full((1, 1, 3), layout.fill, np.uint8)
    expected = gpuaug.Augment([gpuaug.Normalize()], backend="cpu")([colour])
    for margin in found[:, :, :8], found[:, :, -8:], found[..., :2], found[..., -2:]:
        assert torch.equal(margin, expected.expand_as(margin))


def patches_of(image, layout):
    side, merge = layout.size, layout.merge
    channels, height, width = image.shape
    grid = height // side // merge, merge, side, width // side // merge, merge, side
    split = image.reshape(1, channels, *grid).expand(layout.frames, channels, *grid)
    values = (1, 0, 4, 7) if layout.channels_first else (0, 4, 7, 1)
    return split.permute(2, 5, 3, 6, *values).flatten(4).flatten(0, 3)


@pytest.mark.parametrize(("name", "dtype"), FORMATS)
@pytest.mark.parametrize(
    "layout",
    [
        Patches(12, length=15),
        Patches(1),
        Patches(4, channels_first=True, length=140),
        Patches(6, merge=2, frames=2),
        Patches(2, merge=3, frames=3, channels_first=False),
    ],
)
def test_patches_are_those_that_torch_cuts(name, dtype, layout):
    own = [patches_of(image, layout) for image in alone(name, dtype)]
    if layout.length:
        pad = torch.nn.functional.pad
        own = [pad(each, (0, 0, 0, layout.length - len(each)))[None] for each in own]
    assert torch.equal(together(name, dtype, layout), torch.cat(own))


@pytest.mark.parametrize(
    ("layout", "shape"), [(Patches(4), (0, 48)), (Patches(4, length=5), (0, 5, 48))]
)
def test_a_batch_may_have_no_images(layout, shape):
    assert together("everything", torch.float16, layout, []).shape == shape


@pytest.mark.parametrize("layout", [Padded(40), Patches(12, length=14), Patches(5)])
def test_an_image_that_does_not_fit_is_not_written(layout):
    with pytest.raises(IndexError, match="does not fit"):
        together("plain", torch.float32, layout)


@pytest.mark.parametrize(
    "step",
    [
        gpuaug.RandomRotation(40),
        gpuaug.RandomChoice([gpuaug.RandomRotation(40), gpuaug.RandomAffine(0, (0.3, 0.1))]),
        gpuaug.RandomApply([gpuaug.TrivialAugmentWide()]),
        gpuaug.AutoAugment("cifar10"),
        deit_policy((1, 2, 3)),
        gpuaug.RandomErasing(0.8, value="random_color", count=(1, 3)),
    ],
    ids=lambda step: step.name,
)
def test_each_row_draws_what_it_would_if_all_had_its_size(step):
    plan = Plan([step])
    kinds = np.random.default_rng(0).integers(len(SIZES), size=200)
    (found,) = plan.colours(KEY, len(kinds), [np.array(SIZES)[kinds]])
    fixed = np.array([plan.colours(KEY, len(kinds), [size])[0] for size in SIZES])
    assert (fixed[0] != fixed[1]).any()
    np.testing.assert_array_equal(found, fixed[kinds, np.arange(len(kinds))])


@pytest.mark.parametrize("memory_format", MEMORY_FORMATS)
def test_every_frame_of_a_clip_is_padded(memory_format):
    plan = Plan([])
    layout = Padded(multiple=7, center=True)
    backend = backend_of(plan, torch.float32, layout, None, memory_format, frames=2)
    sizes = np.array(SIZES)
    arrangements = [arrange(layout, sizes)]
    canvas = backend.canvas(4, plan.colours(KEY, 4, [sizes]), lambda: None, False, arrangements)

    def decode(part, regions, pixels, starts):
        for start, size in zip(starts, SIZES[part], strict=True):
            frames = np.array([photo(size)] * 2).ravel()
            pixels[start : start + len(frames)] = frames

    canvas.put(plan.draw_geometry(shapes_of(SIZES), KEY, np.arange(4)).of_clips(2), decode)
    canvas.send([0] * 4)
    still = together("plain", torch.float32, layout)
    assert torch.equal(canvas.finish()[0][0], torch.stack([still, still], dim=2))


@pytest.mark.parametrize("side", [40, 520], ids=["on the heap", "mapped"])
def test_a_dropped_batch_serves_one_of_a_similar_size_and_not_a_tiny_one(side):
    plan = Plan([])
    backend = backend_of(plan, torch.float32, "list")

    def batch(*size):
        own = np.array([size])
        return render(backend, plan, [size], KEY, own, [arrange("list", own)])

    first = batch(side, side).data_ptr()
    held = batch(4, 4)
    assert held.data_ptr() != first
    larger = batch(side + 4, side + 4)
    assert larger.data_ptr() == first
    expected = larger.clone()
    assert batch(side, side).data_ptr() != first
    assert torch.equal(larger, expected)
