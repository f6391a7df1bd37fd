"""Neighbouring views of one shape lie end to end in one tensor, their stack."""

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

import torch

from gpuaug.backends.output import Output


def equal_neighbours(values: Sequence[object]) -> list[slice]:
    """For a, a, b, a: the places 0:2, 2:3 and 3:4."""
    ends = accumulate((len(list(group)) for _, group in groupby(values)), initial=0)
    return [slice(start, stop) for start, stop in pairwise(ends)]


def stacked_views(outputs: Sequence[Output]) -> list[slice]:
    """The views of each stack."""
    return equal_neighbours([output.shape for output in outputs])


def views_of(stacks: Sequence[torch.Tensor], rows: int) -> list[torch.Tensor]:
    """Each view's images, which to autograd are separate tensors.

    With `split`, changing one in place would fail the backward pass of a model that read another.
    """
    return [view for stack in stacks for view in stack.unsafe_split(rows)]


def joined(views: Sequence[torch.Tensor]) -> torch.Tensor:
    """`torch.cat`, with no copy if the views are still in their stack."""
    first = views[0]
    if all(_follows(later, earlier) for earlier, later in pairwise(views)):
        return first.as_strided((len(views) * len(first), *first.shape[1:]), first.stride())
    return torch.cat(list(views))


def _follows(later: torch.Tensor, earlier: torch.Tensor) -> bool:
    return bool(
        later.untyped_storage().data_ptr() == earlier.untyped_storage().data_ptr()
        and later.storage_offset() == earlier.storage_offset() + earlier.numel()
    )
