"""Bounds checks and poisoned outputs for Triton's interpreter, which has neither.

This uses Triton's private interfaces.
"""

from dataclasses import replace

import numpy as np
import torch
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, interpreter_builder

from gpuaug.backends.gpu import in_place


def _extent(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    values = last + 1 if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + values * tensor.itemsize


def guard(monkeypatch):
    """Fail a launch that reaches outside its tensors, or that the newest Triton would refuse."""
    extents, in_place_images = [], []
    locate = in_place.locate

    def noting_locate(pictures, geometry):
        """Images that are read in place are given to the kernel by address."""
        in_place_images[:] = [_extent(picture) for picture in pictures]
        return locate(pictures, geometry)

    launch = GridExecutor.__call__

    def guarded_launch(self, *args, **kwargs):
        # Triton 3.9 warns at a launch that leaves it unset, and 3.10 changes the default.
        if kwargs.get("enable_fp_fusion") is None:
            raise TypeError(f"the launch of {self.fn.__name__} must set enable_fp_fusion")
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        extents[:] = map(_extent, tensors)
        if extents[0][0] == min(in_place_images, default=[None])[0]:
            extents[:1] = in_place_images
        return launch(self, *args, **kwargs)

    def check(kind, pointers, mask):
        # The interpreter gives a scalar comparison its operands' type when it meets a tensor.
        # From Triton 3.9 on it refuses the mask that results, so this does on every version.
        if mask.data.dtype != bool:
            raise TypeError(f"{kind} under a mask of {mask.data.dtype}: use `if` or `tl.where`")
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        if used.size:
            low, high = int(used.min()), int(used.max()) + width
            if not any(start <= low and high <= end for start, end in extents):
                raise IndexError(f"{kind} out of bounds")

    load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store

    def guarded_load(self, pointers, mask, *rest):
        check("load", pointers, mask)
        return load(self, pointers, mask, *rest)

    def guarded_store(self, pointers, value, mask, *rest):
        check("store", pointers, mask)
        return store(self, pointers, value, mask, *rest)

    # Outside debug mode the interpreter works out every overflow check, and then drops its result.
    options = replace(interpreter_builder.options, sanitize_overflow=False)
    assert not options.debug
    monkeypatch.setattr(interpreter_builder, "options", options)
    monkeypatch.setattr(in_place, "locate", noting_locate)
    monkeypatch.setattr(GridExecutor, "__call__", guarded_launch)
    monkeypatch.setattr(InterpreterBuilder, "create_masked_load", guarded_load)
    monkeypatch.setattr(InterpreterBuilder, "create_masked_store", guarded_store)


def poison(monkeypatch):
    """Make torch.empty fill tensors with NaN or the largest integer, so unwritten values show."""
    empty = torch.empty

    def poisoned(*args, **kwargs):
        tensor = empty(*args, **kwargs)
        if tensor.is_floating_point():
            return tensor.fill_(torch.nan)
        return tensor.fill_(True if tensor.dtype == torch.bool else torch.iinfo(tensor.dtype).max)

    monkeypatch.setattr(torch, "empty", poisoned)
