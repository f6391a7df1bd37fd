"""How each row of a batch is made of itself and its partner, and the two backends that do that."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core.system import cuda

# kernels/mix.py reads these as the columns of a float32 table.
MIXTURE = np.dtype(
    [
        ("partner", np.float32),  # A row. No two rows have the same.
        ("share", np.float32),  # The partner's, in each pixel outside the box.
        ("box", np.float32, 4),  # Top, left, bottom and right of what is all the partner's.
        ("labels", np.float32, 2),  # The row's own class, and its partner's.
        ("weights", np.float32, 2),  # What each of those two gets,
        ("floor", np.float32),  # on top of what every class gets.
    ]
)
Mixtures = NDArray[Any]  # One for each row.


def mix_with_triton(
    images: torch.Tensor, mixtures: Mixtures, classes: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """New images, and the soft labels."""
    from gpuaug.kernels.mix import mix

    device = images.device
    table = torch.from_numpy(mixtures.view(np.float32).reshape(len(mixtures), -1))
    mixed = torch.empty_like(images)
    soft = torch.empty((len(images), classes), dtype=torch.float32, device=device)
    with cuda.current(device):
        mix(images, mixed, soft, cuda.send(table, device))
    return mixed, soft


def mix_with_torch(
    images: torch.Tensor, mixtures: Mixtures, classes: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The same images changed in place, and the soft labels.

    Partners form cycles. Going round one, only its first row is needed after it was overwritten.
    """
    partners = mixtures["partner"].astype(int).tolist()
    shares = mixtures["share"].tolist()
    boxes = mixtures["box"].astype(int).tolist()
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
    return images, cuda.send(torch.from_numpy(_soft_labels(mixtures, classes)), images.device)


def _blend(own: torch.Tensor, other: torch.Tensor, share: float, box: list[int]) -> None:
    if share and own.is_floating_point():
        own.lerp_(other, share)
    elif share:
        own.copy_(own.float().lerp_(other.float(), share).round_())
    top, left, bottom, right = box
    if top < bottom:
        own[..., top:bottom, left:right] = other[..., top:bottom, left:right]


def _soft_labels(mixtures: Mixtures, classes: int) -> NDArray[np.float32]:
    soft: NDArray[np.float32] = mixtures["floor"][:, None].repeat(classes, axis=1)
    rows = np.arange(len(soft))
    for labels, weights in zip(mixtures["labels"].T, mixtures["weights"].T, strict=True):
        soft[rows, labels.astype(int)] += weights
    return soft
