"""Where batches are made: the device, the backend, who decodes JPEGs, and the threads."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import torch

from gpuaug.core import checks
from gpuaug.core.system import machine
from gpuaug.pipeline import decode_choice
from gpuaug.pipeline.decode_choice import DecodeChoice

_MAX_THREADS = 4096
_MAX_PREFETCH = 4096


@dataclass(frozen=True, kw_only=True)
class Placement:
    """The fields are what the user asked for, and the properties what this process then uses.

    Those are looked up at first use, since a Dataset may be built before its rank has a GPU.
    """

    asked_device: str | int | torch.device | None
    asked_backend: str
    asked_decode_on: str
    asked_threads: int | None
    prefetch: int
    has_photos: bool  # As against clips, or no images.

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
        if not self.has_photos:
            return DecodeChoice(on_device=False)
        return decode_choice.resolve(self.asked_decode_on, self.backend, self.device)

    @property
    def threads(self) -> int:
        return self.asked_threads or machine.threads()
