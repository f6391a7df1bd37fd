"""MixUp and CutMix: one launch blends each image with its partner and writes the soft labels.

An image is taken as one run of values, so that loads and stores are wide in any memory format.
"""

import torch
import triton
import triton.language as tl

# The columns of a row of the table, which gpuaug/mixing/apply.py explains.
COLUMNS = tl.constexpr(11)
_PARTNER = tl.constexpr(0)
_SHARE = tl.constexpr(1)
_BOX = tl.constexpr(2)
_LABELS = tl.constexpr(6)
_WEIGHTS = tl.constexpr(8)
_FLOOR = tl.constexpr(10)

# 16 values for each thread of 4 warps, so that even bytes move 16 at a time.
_BLOCK = 2048


@triton.jit
def _write_labels(
    soft: tl.tensor, drawn: tl.tensor, CLASSES: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    for first in range(0, CLASSES, BLOCK):
        label = first + tl.arange(0, BLOCK)
        weight = tl.full((BLOCK,), 0.0, tl.float32) + tl.load(drawn + _FLOOR)
        for i in tl.static_range(2):
            has = label == tl.load(drawn + _LABELS + i).to(tl.int32)
            weight += tl.where(has, tl.load(drawn + _WEIGHTS + i), 0.0)
        tl.store(soft + label, weight, label < CLASSES)


# Triton compiles once more if `length` is a multiple of 16, and then loads and stores are wide.
@triton.jit(do_not_specialize=["height", "width"])
def _mix(
    images: tl.tensor,
    out: tl.tensor,
    soft: tl.tensor,
    table: tl.tensor,
    length: tl.tensor,
    height: tl.int32,
    width: tl.int32,
    PIXEL: tl.constexpr,
    CLASSES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """An image has `length` values, and PIXEL of them in a row belong to one pixel."""
    blocks = (length + (BLOCK - 1)) // BLOCK
    row = (tl.program_id(0) // blocks).to(tl.int64)
    block = tl.program_id(0) % blocks
    drawn = table + row * COLUMNS
    if block == 0:
        _write_labels(soft + row * CLASSES, drawn, CLASSES, BLOCK)

    index = block * BLOCK + tl.arange(0, BLOCK)
    in_image = index < length
    values = tl.load(images + row * length + index, in_image)
    share = tl.load(drawn + _SHARE)
    top = tl.load(drawn + _BOX).to(tl.int32)
    bottom = tl.load(drawn + _BOX + 2).to(tl.int32)
    if (share > 0) | (top < bottom):
        partner = tl.load(drawn + _PARTNER).to(tl.int64)
        others = tl.load(images + partner * length + index, in_image)
        own = values.to(tl.float32)
        blend = own + share * (others.to(tl.float32) - own)
        if out.dtype.element_ty == tl.uint8:
            blend += 0.5  # The cast truncates.
        left = tl.load(drawn + _BOX + 1).to(tl.int32)
        right = tl.load(drawn + _BOX + 3).to(tl.int32)
        pixel = index.to(tl.uint32) // PIXEL
        x = (pixel % width.to(tl.uint32)).to(tl.int32)
        y = (pixel // width.to(tl.uint32) % height.to(tl.uint32)).to(tl.int32)
        in_box = (y >= top) & (y < bottom) & (x >= left) & (x < right)
        values = tl.where(in_box, others, blend.to(out.dtype.element_ty))
    tl.store(out + row * length + index, values, in_image)


def mix(images: torch.Tensor, out: torch.Tensor, soft: torch.Tensor, table: torch.Tensor) -> None:
    """Fill `out` and `soft`, which is float32 [B, classes], by a row of `table` for each image.

    `images` and `out` are [B, C, H, W] or [B, C, T, H, W], both contiguous or both channels-last.
    """
    values = images[0].numel()
    _mix[(len(images) * triton.cdiv(values, _BLOCK),)](
        images,
        out,
        soft,
        table,
        values,
        *images.shape[-2:],
        PIXEL=1 if images.is_contiguous() else images.shape[1],
        CLASSES=soft.shape[1],
        BLOCK=_BLOCK,
        # Memory bounds the kernel, so fusing gains nothing, and could round a byte the other way.
        enable_fp_fusion=False,
    )
