"""What a layout asks of each image and of a whole batch, and the fields that it adds."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import Error
from gpuaug.core.native.decorators import Integers, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Arrangement, Layout, Padded, Patches, Sizes
from gpuaug.transforms.plan import SizeFault

# Padding to a batch's largest has two limits. An image whose long side is over _HARMLESS_SIDE may
# be MAX_RATIO times as long as it is wide, which is Qwen-VL's limit.
MAX_RATIO = 200
_HARMLESS_SIDE = 2048
# And a batch that takes over _HARMLESS_BYTES may be MAX_GROWTH times as large as its images.
MAX_GROWTH = 16
_HARMLESS_BYTES = 1 << 30


def layout_fields(layout: Layout) -> tuple[str, ...]:
    if isinstance(layout, Patches):
        return "patch_coords", "image_counts", *(["patch_mask"] if layout.length else [])
    return ("pixel_mask",) if isinstance(layout, Padded) else ()


def check_fit(layout: Layout, size: Size, image: int = 0) -> None:
    """Raise SizeFault for an image that the layout cannot hold."""
    height, width = size
    if isinstance(layout, Patches):
        _check_patches(layout, size, image)
    elif isinstance(layout, Padded) and layout.size:
        most_height, most_width = checks.items(layout.size)
        if height > most_height or width > most_width:
            problem = f"{_comes_out(size)}, which Padded's size {layout.size} cannot hold"
            longest = min(most_height, most_width)
            advice = f"End the transform's geometry with Resize(None, max_size={longest})"
            raise SizeFault(image, problem, advice)
    elif isinstance(layout, Padded) and max(size) > max(MAX_RATIO * min(size), _HARMLESS_SIDE):
        problem = (
            f"{_comes_out(size)}, a ratio over the limit of {MAX_RATIO}, and its whole batch would "
            "be padded to that"
        )
        raise SizeFault(image, problem, 'Give Resize a max_size, use layout="list"')


def _check_patches(layout: Patches, size: Size, image: int) -> None:
    height, width = size
    block = layout.size * layout.merge
    if height % block or width % block:
        raise SizeFault(
            image,
            f"{_comes_out(size)}, and Patches needs multiples of {block}",
            f"Resize with ResizeToPatches({block}, ...) or ResizeToArea(..., multiple={block})",
            skippable=False,
        )
    if layout.length and (patches := height * width // layout.size**2) > layout.length:
        raise SizeFault(
            image,
            f"{_comes_out(size)}, which is {patches:,} patches, and the length of Patches is "
            f"{layout.length:,}",
            f"Raise that, resize with ResizeToPatches({block}, {layout.length // layout.merge**2})",
        )


def _comes_out(size: Size) -> str:
    return f"comes out {size[0]:,} high and {size[1]:,} wide"


def check_padding(arrangement: Arrangement, count: int, sample_keys: Sequence[str]) -> None:
    """Refuse a batch of `count` bytes that would be nearly all padding, which no one sample is."""
    layout, sizes, padded, *_ = arrangement
    if not (isinstance(layout, Padded) and padded) or layout.size or count <= _HARMLESS_BYTES:
        return
    height, width = padded
    if len(sizes) * height * width > MAX_GROWTH * sizes.prod(axis=1).sum():
        tallest, widest = (sample_keys[row] for row in sizes.argmax(axis=0).tolist())
        raise Error(
            f"Sample {tallest!r} is {height:,} high and sample {widest!r} is {width:,} wide, so "
            f"their batch would be padded to {count >> 20:,} MiB. Beyond "
            f"{_HARMLESS_BYTES >> 20:,} MiB, the limit is {MAX_GROWTH} times the images' own size. "
            'Give Resize a max_size, or use layout="list".'
        )


def masks_of(arrangement: Arrangement) -> dict[str, torch.Tensor]:
    """The layout's fields that a model takes beside one view's images, on the host."""
    layout, sizes, padded, corners, *_ = arrangement
    found: dict[str, NDArray[np.generic]] = {}
    if isinstance(layout, Patches):
        coords, valid = _patch_places(
            np.ascontiguousarray(sizes // layout.size), layout.merge, layout.length or 0
        )
        found["patch_coords"] = coords.reshape(*arrangement.shape[:-1], 2)
        if layout.length:
            found["patch_mask"] = valid.reshape(-1, layout.length)
    elif padded:
        found["pixel_mask"] = mask = np.zeros((len(sizes), *padded), np.bool_)
        for own, (top, left), (height, width) in zip(
            mask, corners.tolist(), sizes.tolist(), strict=True
        ):
            own[top : top + height, left : left + width] = True
    return {name: torch.from_numpy(values) for name, values in found.items()}


@native_with_gil
def _patch_places(grids: Sizes, merge: int, length: int) -> tuple[Integers, NDArray[np.bool_]]:
    """Each patch's row and column, and whether it is no padding. A `length` of 0 has none."""
    total = 0
    for image in range(len(grids)):
        total += length if length else grids[image, 0] * grids[image, 1]
    coords = np.zeros((total, 2), np.int64)
    valid = np.zeros(total, np.bool_)
    at = 0
    for image in range(len(grids)):
        if length:
            at = image * length
        for top in range(0, grids[image, 0], merge):
            for left in range(0, grids[image, 1], merge):
                for row in range(top, top + merge):
                    for column in range(left, left + merge):
                        coords[at, 0] = row
                        coords[at, 1] = column
                        valid[at] = True
                        at += 1
    return coords, valid


def cut_into_list(values: torch.Tensor, arrangement: Arrangement) -> list[torch.Tensor]:
    """Each image as a view of the batch's values. To autograd they are separate tensors."""
    pieces = values.unsafe_split_with_sizes(np.diff(arrangement.starts).tolist())
    sizes = arrangement.sizes.tolist()
    return [piece.view(-1, *size) for piece, size in zip(pieces, sizes, strict=True)]
