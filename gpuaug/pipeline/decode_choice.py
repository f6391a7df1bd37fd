"""Decides where JPEGs are decoded. Both places give the same batches, so it may change at any time.

"auto" begins on the host, and times the batches in windows. If the loop waits for decoding, it
tries the device, and stays there only if batches come faster. It makes that move once at most.
"""

import logging
from collections.abc import Callable
from functools import cache, partial
from time import perf_counter
from typing import NamedTuple

import torch

from gpuaug.core import cuda
from gpuaug.core.errors import SettingsError
from gpuaug.pipeline import jpeg_self_test
from gpuaug.pipeline.stats import Seconds

CHOICES = ("auto", "host", "device")

# A window is at least this long.
_WINDOW_BATCHES = 4
_WINDOW_SECONDS = 0.5
# Each place is judged by the faster of so many windows, since a checkpoint or a compiler may slow
# down any one.
_WINDOWS = 2
_LEAST_WAITING = 0.1  # The share of the loop's time.
_LEAST_DECODING = 0.25  # The share of the threads' time, and that of baseline JPEGs in the rows.
_LEAST_GAIN = 1.05
_LEAST_FREE_BYTES = 1 << 30  # Twice what the largest chunk of photos takes.

log = logging.getLogger("gpuaug")


class Delivery(NamedTuple):
    """What one batch took."""

    on_device: bool
    rows: int
    jpegs: int  # The rows that the host decoded from baseline JPEGs.
    threads: Seconds
    waited: float  # The loop's seconds.


class DecodeChoice:
    """One that stays as it is. All methods are for the training loop's thread."""

    def __init__(self, on_device: bool) -> None:
        self.on_device = on_device  # For the next batch that is begun.

    def begin_pass(self) -> None:
        """The next batch waits for threads to start, and follows whatever came between epochs."""

    def note(self, delivery: Delivery) -> None:
        """A batch was delivered just now."""

    def gives_up_device(self, failure: Exception) -> bool:
        """Whether a batch that the device failed at is to be made again, on the host."""
        return False


class AutoChoice(DecodeChoice):
    def __init__(self, obstacle: Callable[[], str | None]) -> None:
        """`obstacle` says why the device cannot be tried. It is asked once at most."""
        super().__init__(on_device=False)
        self._obstacle = obstacle
        self._settled = False
        self._was_on_device = False  # Batches that are in the making may still be.
        self._told_of_host = False
        self._last_delivery: float | None = None
        self._unheeded = 0  # The batches to come that are not timed.
        self._window: list[Delivery] = []
        self._window_seconds = 0.0
        self._host_rates: list[
            float
        ] = []  # Rows a second, in the last windows with a waiting loop.
        self._device_rates: list[float] = []

    def begin_pass(self) -> None:
        self._last_delivery = None
        self._was_on_device = self.on_device

    def note(self, delivery: Delivery) -> None:
        if self._settled:
            return
        now = perf_counter()
        last, self._last_delivery = self._last_delivery, now
        if last is None or delivery.on_device != self.on_device:
            return
        if self._unheeded:
            self._unheeded -= 1
            return
        self._window.append(delivery)
        self._window_seconds += now - last
        if len(self._window) >= _WINDOW_BATCHES and self._window_seconds >= _WINDOW_SECONDS:
            window, seconds = self._window, self._window_seconds
            self._window, self._window_seconds = [], 0.0
            rate = sum(batch.rows for batch in window) / seconds
            if self.on_device:
                self._judge_device(rate)
            else:
                self._judge_host(rate, _waits_for_jpegs(window, seconds))

    def gives_up_device(self, failure: Exception) -> bool:
        if not self._was_on_device:
            return False
        self._was_on_device = False
        if self.on_device:
            out_of_memory = isinstance(failure, torch.OutOfMemoryError)
            cause = "ran out of memory" if out_of_memory else f"failed with {failure.__cause__!r}"
            self._settle(False, f"the GPU {cause}")
        return True

    def _judge_host(self, rate: float, waits: bool) -> None:
        if not waits:
            self._host_rates.clear()
            if not self._told_of_host:
                self._told_of_host = True
                log.info("JPEGs are decoded on the host, as long as the loop does not wait for it.")
            return
        self._host_rates.append(rate)
        if len(self._host_rates) < _WINDOWS:
            return
        if obstacle := self._obstacle():
            self._settle(False, f"the loop waits for it, but {obstacle}")
        else:
            self.on_device = self._was_on_device = True
            # Until the host is as far ahead of the GPU as it may get, batches only seem faster.
            self._unheeded = cuda.MAX_LEAD

    def _judge_device(self, rate: float) -> None:
        self._device_rates.append(rate)
        host = max(self._host_rates)
        device = max(self._device_rates)
        rates = f"{device:,.0f} samples a second, against {host:,.0f} with the host"
        if device >= _LEAST_GAIN * host:
            self._settle(True, f"the loop waited for the host, and now gets {rates}")
        elif len(self._device_rates) == _WINDOWS:
            self._settle(False, f"the GPU was tried, and gave {rates}")

    def _settle(self, on_device: bool, reason: str) -> None:
        self.on_device = on_device
        self._settled = True
        place = "device" if on_device else "host"
        log.warning('JPEGs are decoded as with decode_on="%s": %s.', place, reason)


def _waits_for_jpegs(window: list[Delivery], seconds: float) -> bool:
    waited = sum(batch.waited for batch in window)
    decoding = sum(batch.threads.decode for batch in window)
    working = sum(sum(batch.threads) for batch in window)
    jpegs = sum(batch.jpegs for batch in window)
    rows = sum(batch.rows for batch in window)
    return (
        waited >= _LEAST_WAITING * seconds
        and decoding >= _LEAST_DECODING * working
        and jpegs >= _LEAST_DECODING * rows
    )


def check(choice: str, backend: str) -> None:
    if choice == "device" and backend in ("cpu", "torch"):
        raise SettingsError(
            'decode_on="device" decodes in Triton kernels, and the backend here is "torch", which '
            'works on the CPU. Use a GPU with backend="triton", or decode_on="host".'
        )


def resolve(choice: str, backend: str, device: torch.device) -> DecodeChoice:
    check(choice, backend)
    if choice == "auto" and backend == "triton" and device.type == "cuda":
        return AutoChoice(partial(_obstacle, device))
    return DecodeChoice(choice == "device" and _passes_self_test(device))


def _obstacle(device: torch.device) -> str | None:
    return memory_shortage(device) or _self_test_failure(device)


def memory_shortage(device: torch.device) -> str | None:
    try:
        free = cuda.free_bytes(device)
    except RuntimeError as error:
        return f"{cuda.describe(device)} does not tell its free memory ({error})"
    if free < _LEAST_FREE_BYTES:
        return f"the GPU has {free >> 20} MiB free, and should have {_LEAST_FREE_BYTES >> 20}"
    return None


def _passes_self_test(device: torch.device) -> bool:
    if failure := _self_test_failure(device):
        _warn_once(failure)
    return not failure


@cache
def _warn_once(failure: str) -> None:
    log.warning("JPEGs stay on the host, because %s.", failure)


@cache
def _self_test_failure(device: torch.device) -> str | None:
    try:
        problem = jpeg_self_test.difference(device)
    except Exception as error:  # A compiler or a driver may fail in any way.
        problem = f"it raised {error.__cause__ or error!r}"
    return problem and (
        f"decoding on {cuda.describe(device)} failed its self-test: {problem}. "
        "Please report this, with the output of `gpuaug doctor`"
    )
