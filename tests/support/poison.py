"""Fills the CPU backend's new batches with NaN, so that a value left unwritten shows."""

from typing import Any

import pytest
import torch

from gpuaug.backends.cpu.backend import CpuPass


def poison_host_batches(monkeypatch: pytest.MonkeyPatch) -> None:
    """They do not come from torch.empty, but from dropped ones that may hold the right answer."""
    empty = CpuPass._empty

    def poisoned(*args: Any, **kwargs: Any) -> torch.Tensor:
        images = empty(*args, **kwargs)
        # All ones are NaN in every dtype. torch's own fill would start threads, and tests fork.
        images.view(torch.uint8).numpy().fill(0xFF)
        return images

    monkeypatch.setattr(CpuPass, "_empty", poisoned)
