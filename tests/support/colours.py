"""Colour pipelines and images to test with, and torchvision's answer for drawn parameters."""

from enum import Enum

import numpy as np
import torch
from torchvision.transforms.v2 import functional as vision

from gpuaug import (
    ColorJitter,
    GaussianBlur,
    RandomApply,
    RandomGrayscale,
    RandomSolarize,
)
from gpuaug.transforms.colour import jitter, solarize

GAIN, BIAS = (1.0, 0.5, 0.25), (0.0, -3.0, 7.0)
TOLERANCE = 0.02  # Levels.

_JITTER = ColorJitter(0.8, 0.8, 0.8, 0.2)
PIPELINES = {
    "brightness": [ColorJitter(brightness=0.9)],
    "contrast": [ColorJitter(contrast=0.9)],
    "saturation": [ColorJitter(saturation=1.5)],
    "grey": [RandomGrayscale(1)],
    "hue": [ColorJitter(hue=0.5)],
    "half turns": [ColorJitter(hue=(0.5, 0.5)), ColorJitter(hue=(-0.5, -0.5))],
    "pointwise": [ColorJitter(0.4, 0, 0.4, 0.1), RandomGrayscale(0.5), RandomSolarize(0.6)],
    "small blur": [GaussianBlur((5, 3))],
    "large blur": [GaussianBlur((7, 23), (1, 6))],
    "blur across": [GaussianBlur((31, 1), 4)],
    "no blur to speak of": [GaussianBlur(3, 1e-30)],
    "dino": [
        RandomApply([ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        RandomGrayscale(0.2),
        RandomApply([GaussianBlur(9)]),
        RandomSolarize(128, 0.5),
    ],
    "moco v1": [RandomGrayscale(0.2), ColorJitter(0.4, 0.4, 0.4, 0.4)],
    "blur first": [RandomSolarize(100), GaussianBlur(3), _JITTER],
    "twice": [
        _JITTER,
        RandomApply([GaussianBlur(3), RandomApply([_JITTER, GaussianBlur(3)])], 0.8),
    ],
}


class Effect(Enum):
    """Names the steps' operations. Each size of blur is an operation of its own."""

    BRIGHTNESS = jitter.BRIGHTNESS
    CONTRAST = jitter.CONTRAST
    SATURATION = jitter.SATURATION
    HUE = jitter.HUE
    SOLARIZE = solarize.SOLARIZE
    BLUR = "any with radii"


_POINTWISE = {
    Effect.BRIGHTNESS: vision.adjust_brightness,
    Effect.CONTRAST: vision.adjust_contrast,
    Effect.SATURATION: vision.adjust_saturation,
    Effect.HUE: vision.adjust_hue,
}


def pictures(count, height, width):
    """uint8 [count, 3, H, W]: noise of varying brightness, under a row of greys and ties."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (count, 3, height, width)) * rng.uniform(0.4, 1, (count, 3, 1, 1))
    images[:, :, 0] = rng.choice([0, 90, 255], (count, 3, width))
    return images.astype(np.uint8)


def effect(recolouring, code):
    """What a code of its table stands for, or None."""
    if not code:
        return None
    operation = recolouring.program.operations[int(code) - 1]
    return Effect.BLUR if any(operation.radii) else Effect(operation)


def operations(recolouring, row):
    """What a row of parameters does, in order."""
    pairs = row.reshape(-1, 2).tolist()
    return [(effect(recolouring, code), amount) for code, amount in pairs if code]


def for_kernels(recolouring):
    """The `operations` and `substeps` of a KernelChain."""
    program = recolouring.program
    return [operation.load_kernel() for operation in program.operations], program.substeps


def _kernel_sizes(steps):
    for step in steps:
        if isinstance(step, RandomApply):
            yield from _kernel_sizes(step.transforms)
        elif isinstance(step, GaussianBlur):
            yield list(step.kernel_size)


def torchvision_levels(pixels, recolouring, row):
    """The float result in levels, and the pixels that came too near a threshold to compare."""
    image = torch.from_numpy(pixels) / 255
    near, sizes = torch.zeros(pixels.shape[1:], dtype=torch.bool), _kernel_sizes(recolouring.steps)
    pairs = row.reshape(-1, 2).tolist()
    for codes, (code, amount) in zip(recolouring.program.substeps, pairs, strict=True):
        size = next(sizes) if effect(recolouring, codes[0]) == Effect.BLUR else None
        code = effect(recolouring, code)
        if code == Effect.BLUR:
            image = vision.gaussian_blur(image, size, [max(amount, 1e-3)])
        elif code == Effect.SOLARIZE:
            near |= ((image * 255 - amount).abs() < TOLERANCE).any(0)
            image = vision.solarize(image, amount / 255)
        elif code == Effect.SATURATION and amount == 0:
            image = vision.rgb_to_grayscale(image, 3)
        elif code:
            image = _POINTWISE[code](image, amount)
    return image * 255, near


def error(batch, images, recolouring, table):
    """The largest difference from torchvision, in levels. NaN if a value was left unwritten.

    `batch` is [B, 3, H, W] or [B, 3, T, H, W], made from `images` [B * T, 3, H, W].
    """
    frames = len(images) // len(batch)
    found = (batch.cpu().float().movedim(1, -1) - torch.tensor(BIAS)) / torch.tensor(GAIN)
    found = found.reshape(-1, *found.shape[-3:]).movedim(-1, 1)
    errors = []
    for number, pixels in enumerate(images):
        expected, near = torchvision_levels(pixels, recolouring, table[number // frames])
        assert near.float().mean() < 0.05
        errors.append((found[number] - expected)[:, ~near].abs().max())
    return torch.stack(errors).max().item()


def blank(shape, dtype=torch.float32, planar=True, device="cpu"):
    """A batch of NaN."""
    if planar:
        return torch.full(shape, torch.nan, dtype=dtype, device=device)
    packed = torch.full((shape[0], *shape[2:], 3), torch.nan, dtype=dtype, device=device)
    return packed.movedim(-1, 1)
