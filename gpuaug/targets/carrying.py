"""What Boxes carry: values with an entry for each box, of which the kept boxes' are delivered."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.targets.base import cut_like, sent_together
from gpuaug.targets.numbers import numbers_of


def read_entries(content: Any, name: str) -> NDArray[Any]:
    """[N] or [N, K] as bool, int64 or float32. Raises the sample's Fault."""
    try:
        numbers = np.atleast_1d(numbers_of(content, name))
    except Fault:
        if isinstance(content, list | tuple) and any(isinstance(own, str) for own in content):
            problem = f"has text in its {name!r}, and Boxes carry numbers"
            advice = 'Take it as fields=, and pick from that by "kept"'
            raise Fault(problem, advice, skippable=False) from None
        raise
    if numbers.ndim > 2:
        raise Fault(
            f"has a {name!r} of shape {numbers.shape}, which would not move with the image",
            f"If those are masks, add {name!r}: gpuaug.LabelMap() to targets",
            skippable=False,
        )
    if numbers.dtype.kind == "b":
        return numbers
    # An empty list has no type, and is most often one of classes.
    is_float = numbers.dtype.kind == "f" and (numbers.size or hasattr(content, "dtype"))
    return numbers.astype(np.float32 if is_float else np.int64)


def check_count(entries: NDArray[Any], boxes: NDArray[Any], name: str, boxes_name: str) -> None:
    if len(entries) != len(boxes):
        counts = f"{len(boxes):,} in its {boxes_name!r}, and {len(entries):,} in its {name!r}"
        raise Fault(f"has {counts}", "Store one entry for each box")


def collate_entries(
    rows: Sequence[NDArray[Any]], kept: Sequence[NDArray[np.int64]], device: torch.device
) -> list[torch.Tensor]:
    """Each row's kept entries, in one type. A row without boxes takes the others' form."""
    telling = [own for own in rows if len(own)] or rows
    kind = min((own.dtype for own in telling), key=lambda own: "fib".index(own.kind))
    chosen = [
        (own[places] if len(own) else telling[0][:0]).astype(kind)
        for own, places in zip(rows, kept, strict=True)
    ]
    return cut_like(sent_together(chosen, device), chosen)


def kept_masks(stack: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
    """The masks of the kept boxes. If all are kept, that is the stack itself."""
    return stack if len(kept) == len(stack) else stack.index_select(0, kept)
