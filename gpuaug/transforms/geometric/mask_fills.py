"""Finds the classes with which the steps of a torchvision pipeline would pad a Mask."""

from collections.abc import Sequence
from typing import Any


def mask_fills(transform: Any) -> list[Any]:
    """Those that steps state, as v2.Pad(4, fill={tv_tensors.Mask: 0, "others": 128}) does."""
    fill = getattr(transform, "fill", None)
    if isinstance(fill, dict):
        return [value for kind, value in fill.items() if getattr(kind, "__name__", "") == "Mask"]
    held = getattr(transform, "transforms", getattr(transform, "views", transform))
    if isinstance(held, str) or not isinstance(held, Sequence):
        return []
    return [value for step in held for value in mask_fills(step)]
