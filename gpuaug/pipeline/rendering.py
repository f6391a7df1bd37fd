"""Where batches are made and in which form, and the backend that these settings call for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gpuaug.backends.base import Backend
from gpuaug.backends.cpu.backend import CpuBackend
from gpuaug.backends.gpu.backend import TritonBackend
from gpuaug.backends.output import Output, check_format
from gpuaug.core import checks
from gpuaug.core.checks import MAX_BATCH_BYTES, check_batch_bytes
from gpuaug.core.errors import SettingsError
from gpuaug.core.system import machine
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Layout, Patches, arrange, check_layout
from gpuaug.pipeline import decode_choice
from gpuaug.pipeline.decode_choice import DecodeChoice
from gpuaug.transforms.plan import Plan
from gpuaug.transforms.view_plan import ViewPlan

_MAX_THREADS = 4096
_MAX_PREFETCH = 4096
_MIB = 1 << 20
_MAX_PREFETCHED_BYTES = 256 << 30


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The device, the backend, the place of JPEG decoding, and the threads.

    The fields are what the user asked for, and the properties what this process then uses. These
    are looked up at first use, since a Dataset may be built before its rank has a GPU.
    """

    asked_device: str | int | torch.device | None
    asked_backend: str
    asked_decode_on: str
    asked_threads: int | None
    prefetch: int

    def __post_init__(self) -> None:
        backend = checks.choice("backend", self.asked_backend, machine.BACKENDS)
        checks.choice("decode_on", self.asked_decode_on, decode_choice.CHOICES)
        if self.asked_device is not None:
            device = machine.parse_device(self.asked_device)
            if device.type != "cuda":  # Finding the backend then touches no GPU.
                backend = machine.backend(backend, device)
        decode_choice.check(self.asked_decode_on, backend)
        if self.asked_threads is not None:
            threads = checks.integer("threads", self.asked_threads, 1, _MAX_THREADS)
            checks.settle(self, asked_threads=threads)
        checks.settle(self, prefetch=checks.integer("prefetch", self.prefetch, 1, _MAX_PREFETCH))

    def __getstate__(self) -> dict[str, Any]:
        """A copy may live in another process, so it finds its own device."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def device(self) -> torch.device:
        return machine.device(self.asked_device)

    @cached_property
    def backend(self) -> str:
        return machine.backend(self.asked_backend, self.device)

    @cached_property
    def decode_choice(self) -> DecodeChoice:
        return decode_choice.resolve(self.asked_decode_on, self.backend, self.device)

    @property
    def threads(self) -> int:
        return self.asked_threads or machine.threads()


@dataclass(frozen=True, kw_only=True)
class Rendering:
    """Dataset's settings that only the backends need."""

    dtype: torch.dtype
    memory_format: torch.memory_format
    frames: int | None  # Of a clip.
    layout: Layout
    batch_size: int
    asked_slot_bytes: int | None

    def __post_init__(self) -> None:
        check_layout(self.layout)
        check_format(self.dtype, self.memory_format, self.frames is not None, self.layout)
        if self.frames and (self.layout == "list" or isinstance(self.layout, Patches)):
            raise SettingsError(
                f"Clips cannot have layout={self.layout!r}. Use gpuaug.Padded(), and cut them by "
                "batch.sizes."
            )
        if self.asked_slot_bytes is not None:
            slot_bytes = checks.integer("slot_bytes", self.asked_slot_bytes, 1, MAX_BATCH_BYTES)
            checks.settle(self, asked_slot_bytes=slot_bytes)

    @property
    def slot_bytes(self) -> int:
        # ImageNet's crops average 0.25 to 0.4 MB, so by default such a batch takes one copy.
        images = self.batch_size * (self.frames or 1)
        return self.asked_slot_bytes or min(max(images, 32), 512) * _MIB

    def check_room(self, rows: int, sizes: Sequence[Size], placement: Placement) -> None:
        """Refuse batches that cannot fit in memory. `rows` may be far below `batch_size`.

        With a layout, `sizes` may be empty, and it is the least that a batch takes that counts.
        """
        arranged = [arrange(self.layout, np.array([size])) for size in sizes or [(1, 1)]]
        values = rows * sum(int(each.starts[-1]) for each in arranged)
        self.check_values(f"The images of {rows:,} rows", values, placement)

    def bytes_of(self, values: int) -> int:
        """The memory for so many values in each frame."""
        return values * (self.frames or 1) * self.dtype.itemsize

    def check_values(self, what: str, values: int, placement: Placement) -> None:
        count = self.bytes_of(values)
        check_batch_bytes(what, count)
        if placement.backend != "cpu":  # Triton makes the images only when they are due.
            return
        check_batch_bytes(what, count, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        if count * placement.prefetch > _MAX_PREFETCHED_BYTES:
            raise SettingsError(
                f"prefetch={placement.prefetch} batches of {count // _MIB:,} MiB would take more "
                f"than {_MAX_PREFETCHED_BYTES >> 30} GiB. Lower prefetch."
            )

    def backend(self, plan: Plan, sizes: Sequence[Size], placement: Placement) -> Backend:
        """`sizes` are empty if they vary."""
        outputs = outputs_of(
            plan,
            sizes or [None] * len(plan.views),
            dtype=self.dtype,
            memory_format=self.memory_format,
            device=placement.device,
            frames=self.frames,
            layout=self.layout,
        )
        if placement.backend == "cpu":
            return CpuBackend(outputs)
        # One slot more than is being filled, so that the one to be reused was sent a step ago.
        return TritonBackend(outputs, placement.prefetch + 1, self.slot_bytes)


def outputs_of(
    plan: Plan,
    sizes: Sequence[Size | None],
    *,
    dtype: torch.dtype,
    memory_format: torch.memory_format,
    device: torch.device,
    frames: int | None = None,
    layout: Layout = None,
) -> list[Output]:
    """What a backend is to make of each view."""
    for view, size in zip(plan.views, sizes, strict=True):
        if size:
            view.check_size(size)
    return [
        output_of(
            view,
            size=size,
            dtype=dtype,
            memory_format=memory_format,
            device=device,
            frames=frames,
            layout=layout,
        )
        for size, view in zip(sizes, plan.views, strict=True)
    ]


def output_of(
    view: ViewPlan,
    *,
    size: Size | None,
    dtype: torch.dtype,
    memory_format: torch.memory_format,
    device: torch.device,
    frames: int | None = None,
    layout: Layout = None,
) -> Output:
    return Output(
        size=size,
        filter=view.geometric.filter,
        gain=view.normalization.gain,
        bias=view.normalization.bias,
        dtype=dtype,
        memory_format=memory_format,
        device=device,
        program=view.colour.program,
        frames=frames,
        boxes=view.normalization.boxes,
        channels=view.channels,
        layout=layout,
    )
