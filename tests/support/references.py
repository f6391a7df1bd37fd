"""Independent answers to compare with."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image


def levels(image):
    """A [3, H, W] tensor in 0..1 as a [H, W, 3] array in 0..255."""
    return image.cpu().double().permute(1, 2, 0).numpy() * 255


def pillow(image, box, flipped, size, interpolation="bilinear"):
    top, left, height, width = map(int, box)
    crop = image.crop((left, top, left + width, top + height))
    pixels = np.asarray(crop.resize(size[::-1], Image.Resampling[interpolation.upper()]))
    return pixels[:, ::-1] if flipped else pixels


def pillow_across_first(image, box, flipped, size, interpolation):
    """Pillow's two passes in gpuaug's order. Left to choose, Pillow 13 may go down first."""
    whole_height = int(box[2]), size[1]
    middle = Image.fromarray(pillow(image, box, False, whole_height, interpolation))
    return pillow(middle, (0, 0, *whole_height), flipped, size, interpolation)


def float64(pixels, size, interpolation="bilinear", antialias=True):
    """torch's float64 resize: across, then down, clamped after each pass as in Pillow."""

    def across(image, width):
        # Two rows at least: torch's antialiasing goes wrong on a side of one pixel.
        doubled = image.repeat(1, 1, 2, 1) if image.shape[2] == 1 else image
        shape = doubled.shape[2], width
        resized = F.interpolate(doubled, shape, mode=interpolation, antialias=antialias)
        return resized[:, :, : image.shape[2]].clamp(0, 255)

    planes = []
    for plane in np.moveaxis(pixels, 2, 0):
        image = across(torch.from_numpy(plane.astype(np.float64))[None, None], size[1])
        planes.append(across(image.mT.contiguous(), size[0]).mT[0, 0].numpy())
    return np.stack(planes, axis=2)


def assert_same(a, b):
    """Two batches, or lists of them, are equal bit for bit."""
    if isinstance(a, torch.Tensor):
        assert a.dtype == b.dtype
        assert torch.equal(a.cpu(), b.cpu()), "the values differ"
    elif isinstance(a, dict):
        assert list(a) == list(b)
        assert_same(list(a.values()), list(b.values()))
    elif isinstance(a, list):
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    else:
        assert a == b
