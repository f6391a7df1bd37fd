"""Blends each row of a batch with its partner by a table of draws, with Triton or with torch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core.system import cuda

# kernels/mix.py reads these as the columns of a float32 table.
MIX_ROW = np.dtype(
    [
        ("partner", np.float32),  # A row. No two rows have the same.
        ("share", np.float32),  # The partner's weight in each pixel outside the box.
        ("box", np.float32, 4),  # Top, left, bottom and right of the partner's pasted box.
        ("labels", np.float32, 2),  # The row's own class, and its partner's.
        ("weights", np.float32, 2),  # The soft label's weights for those two classes.
        ("floor", np.float32),  # What smoothing adds to every class.
    ]
)
MixTable = NDArray[Any]  # A MIX_ROW for each row.


def mix_with_triton(
    images: torch.Tensor, table: MixTable, classes: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """New images, and the soft labels."""
    from gpuaug.kernels.mix import mix

    device = images.device
    floats = torch.from_numpy(table.view(np.float32).reshape(len(table), -1))
    mixed = torch.empty_like(images)
    soft = torch.empty((len(images), classes), dtype=torch.float32, device=device)
    with cuda.current(device):
        mix(images, mixed, soft, cuda.send(floats, device))
    return mixed, soft


def mix_with_torch(
    images: torch.Tensor, table: MixTable, classes: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The same images changed in place, and the soft labels.

    Partners form cycles. Within a cycle, only the first row is read after it is overwritten, so one
    spare image is enough.
    """
    partners = table["partner"].astype(int).tolist()
    shares = table["share"].tolist()
    boxes = table["box"].astype(int).tolist()
    done = [partner == row for row, partner in enumerate(partners)]
    spare = torch.empty_like(images[0])
    for first in range(len(images)):
        if not done[first]:
            spare.copy_(images[first])
        row = first
        while not done[row]:
            partner = partners[row]
            other = spare if partner == first else images[partner]
            _blend(images[row], other, shares[row], boxes[row])
            done[row] = True
            row = partner
    return images, cuda.send(torch.from_numpy(_soft_labels(table, classes)), images.device)


def _blend(own: torch.Tensor, other: torch.Tensor, share: float, box: list[int]) -> None:
    if share and own.is_floating_point():
        own.lerp_(other, share)
    elif share:
        own.copy_(own.float().lerp_(other.float(), share).round_())
    top, left, bottom, right = box
    if top < bottom:
        own[..., top:bottom, left:right] = other[..., top:bottom, left:right]


def _soft_labels(table: MixTable, classes: int) -> NDArray[np.float32]:
    soft: NDArray[np.float32] = table["floor"][:, None].repeat(classes, axis=1)
    rows = np.arange(len(soft))
    for labels, weights in zip(table["labels"].T, table["weights"].T, strict=True):
        soft[rows, labels.astype(int)] += weights
    return soft
