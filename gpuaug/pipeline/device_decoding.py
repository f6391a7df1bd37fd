"""Where JPEGs are decoded, and the advice for a run that would gain from the device."""

import logging
from functools import cache
from time import perf_counter

import torch

from gpuaug.core import cuda
from gpuaug.core.errors import SettingsError
from gpuaug.core.native import Integers
from gpuaug.decode.base import DecodePath
from gpuaug.pipeline import jpeg_self_test
from gpuaug.pipeline.stats import Seconds

CHOICES = ("auto", "host", "device")

_WATCHED_BATCHES = 20

log = logging.getLogger("gpuaug")


def check(choice: str, backend: str) -> None:
    if choice == "device" and backend in ("cpu", "torch"):
        raise SettingsError(
            'decode_on="device" decodes in Triton kernels, and the backend here is "torch", which '
            'works on the CPU. Use a GPU with backend="triton", or decode_on="host".'
        )


def resolve(choice: str, backend: str, device: torch.device) -> str:
    """ "host" or "device". "auto" is the host, since the kernels have not been timed on a GPU."""
    check(choice, backend)
    return "device" if choice == "device" and _is_exact(device) else "host"


@cache
def _is_exact(device: torch.device) -> bool:
    try:
        problem = jpeg_self_test.difference(device)
    except Exception as error:  # A compiler or a driver may fail in any way.
        problem = f"it raised {error!r}"
    if problem:
        log.warning(
            "JPEGs stay on the host, because decoding them on %s failed its self-test: %s. "
            "Please report this, with the output of `gpuaug doctor`.",
            cuda.describe(device),
            problem,
        )
    return not problem


class Adviser:
    """Watches a GPU run that decodes on the host, a few batches at a time."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._batches = 0
        self._waited = 0.0  # For the batches that the device would have made sooner.

    def note(self, paths: Integers, seconds: Seconds, waited: float) -> None:
        """A batch was delivered, after the loop had `waited` for it."""
        if self._began is None:  # The first batch waits for compilers.
            self._began = perf_counter()
            return
        jpegs = (paths == DecodePath.CUT) | (paths == DecodePath.ORDINARY)
        mostly_jpegs = 2 * jpegs.sum() > len(paths)
        mostly_decoding = seconds.decode > seconds.read + seconds.copy
        if mostly_jpegs and mostly_decoding:
            self._waited += waited
        self._batches += 1
        if self._batches == _WATCHED_BATCHES:
            if 2 * self._waited > perf_counter() - self._began:
                _advise()
            self._began = perf_counter()
            self._batches = 0
            self._waited = 0.0


@cache
def _advise() -> None:
    log.warning(
        'This run mostly waits for the CPU to decode JPEGs. decode_on="device" decodes them on the '
        'GPU, and gives the same batches. decode_on="host" turns this advice off.'
    )
