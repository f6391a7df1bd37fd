"""Decides where JPEGs are decoded. Both places give the same batches, so it may change at any time.

"auto" begins on the host, and times the batches in intervals. If the loop waits for decoding, it
tries the device, and stays there only if batches come faster. It makes that move once at most.
"""

import logging
from collections.abc import Callable
from functools import cache, partial
from time import perf_counter
from typing import NamedTuple

import torch

from gpuaug.core.errors import SettingsError
from gpuaug.core.system import cuda
from gpuaug.pipeline import jpeg_self_test

CHOICES = ("auto", "host", "device")

# An interval is at least this long.
_INTERVAL_BATCHES = 4
_INTERVAL_SECONDS = 0.5
# It takes so many intervals to leave either place, since a checkpoint may slow down any one.
_INTERVALS = 2
_LEAST_WAITING = 0.1  # The share of the loop's time.
_LEAST_DECODING = 0.25  # The share of the threads' time.
_LEAST_JPEGS = 0.25  # The share of the rows.
_LEAST_GAIN = 1.05
_LONGEST_TRIAL = 200  # Batches. The host's lead over the GPU is then too small a part to matter.
_LEAST_FREE_BYTES = 1 << 30  # Twice what the largest chunk of photos takes.

log = logging.getLogger("gpuaug")


class BatchCost(NamedTuple):
    """What one batch took."""

    jpegs_on_device: bool
    rows: int
    jpegs: int  # The rows that the host decoded, and that the device could have.
    decoding: float  # The threads' seconds in decoding.
    working: float  # All their seconds.
    waited: float  # The loop's seconds.


class _Timing(NamedTuple):
    """Some batches, and the loop's time for them."""

    batches: tuple[BatchCost, ...] = ()
    seconds: float = 0.0

    def joined(self, later: "_Timing") -> "_Timing":
        return _Timing(self.batches + later.batches, self.seconds + later.seconds)

    @property
    def rate(self) -> float:
        return sum(batch.rows for batch in self.batches) / self.seconds

    @property
    def waits(self) -> bool:
        return sum(batch.waited for batch in self.batches) >= _LEAST_WAITING * self.seconds

    @property
    def is_jpeg_bound(self) -> bool:
        """Whether JPEGs are enough of the threads' work for the device to help."""
        decoding = sum(batch.decoding for batch in self.batches)
        working = sum(batch.working for batch in self.batches)
        jpegs = sum(batch.jpegs for batch in self.batches)
        rows = sum(batch.rows for batch in self.batches)
        return decoding >= _LEAST_DECODING * working and jpegs >= _LEAST_JPEGS * rows


class DecodeChoice:
    """A choice that never changes. All methods are for the training loop's thread."""

    def __init__(self, jpegs_on_device: bool) -> None:
        self.jpegs_on_device = jpegs_on_device  # For the next batch that is begun.

    def begin_pass(self, world_size: int) -> None:
        """Leave the next batch untimed: it waits for threads to start, after a pause."""

    def note(self, cost: BatchCost) -> None:
        """Time a batch that was delivered just now."""

    def gives_up_device(self, failure: Exception) -> bool:
        """Whether a batch that the device failed at is to be made again, on the host."""
        return False


class AutoChoice(DecodeChoice):
    """The choice of "auto" on a GPU."""

    def __init__(self, obstacle: Callable[[], str | None]) -> None:
        """`obstacle` says why the device cannot be tried. It is asked once at most."""
        super().__init__(jpegs_on_device=False)
        self._obstacle = obstacle
        self._settled = False
        self._was_on_device = False  # Batches that are in the making may still be.
        self._told_of_host = False
        self._has_other_ranks = False
        self._last_batch_at: float | None = None
        self._interval = _Timing()
        self._host_rates: list[float] = []  # Of the last intervals, if the loop waited in them.
        self._good = _Timing()  # The device's intervals since its last slow one.
        self._slow_intervals = 0

    def begin_pass(self, world_size: int) -> None:
        self._has_other_ranks = world_size > 1
        self._last_batch_at = None
        self._was_on_device = self.jpegs_on_device

    def note(self, cost: BatchCost) -> None:
        if self._settled:
            return
        now = perf_counter()
        last, self._last_batch_at = self._last_batch_at, now
        if last is None or cost.jpegs_on_device != self.jpegs_on_device:
            return
        interval = self._interval = self._interval.joined(_Timing((cost,), now - last))
        if len(interval.batches) >= _INTERVAL_BATCHES and interval.seconds >= _INTERVAL_SECONDS:
            self._interval = _Timing()
            if self.jpegs_on_device:
                self._judge_device(interval)
            else:
                self._judge_host(interval)

    def gives_up_device(self, failure: Exception) -> bool:
        if not self._was_on_device:
            return False
        self._was_on_device = False
        if self.jpegs_on_device:
            out_of_memory = isinstance(failure, torch.OutOfMemoryError)
            cause = "ran out of memory" if out_of_memory else f"failed with {failure.__cause__!r}"
            self._settle(False, f"the GPU {cause}")
        return True

    def _judge_host(self, interval: _Timing) -> None:
        if not (interval.waits and interval.is_jpeg_bound):
            self._host_rates.clear()
            if not self._told_of_host:
                self._told_of_host = True
                log.info("JPEGs are decoded on the host, as long as the loop does not wait for it.")
            return
        self._host_rates.append(interval.rate)
        if len(self._host_rates) < _INTERVALS:
            return
        if obstacle := self._obstacle():
            self._settle(False, f"the loop waits for it, but {obstacle}")
        else:
            self.jpegs_on_device = self._was_on_device = True

    def _judge_device(self, interval: _Timing) -> None:
        host = max(self._host_rates)
        # Ranks go at the pace of the slowest, so the gain shows only when that one has moved too.
        held_up = (
            self._has_other_ranks and not interval.waits and interval.rate >= host / _LEAST_GAIN
        )
        if interval.rate < _LEAST_GAIN * host and not held_up:
            self._good = _Timing()
            self._slow_intervals += 1
            if self._slow_intervals == _INTERVALS:
                self._settle(False, f"the GPU was tried, and gave {_rates(interval.rate, host)}")
            return
        # The GPU may have yet to run the last batches, which then only seem to have come faster.
        good = self._good = self._good.joined(interval)
        finished = 1 - cuda.MAX_LEAD / len(good.batches)
        if finished * good.rate >= _LEAST_GAIN * host or len(good.batches) >= _LONGEST_TRIAL:
            rates = _rates(good.rate, host)
            self._settle(True, f"the loop waited for the host, and now gets {rates}")

    def _settle(self, jpegs_on_device: bool, reason: str) -> None:
        self.jpegs_on_device = jpegs_on_device
        self._settled = True
        place = "device" if jpegs_on_device else "host"
        log.warning('JPEGs are decoded as with decode_on="%s": %s.', place, reason)


def _rates(device: float, host: float) -> str:
    return f"{device:,.0f} samples a second, against {host:,.0f} with the host"


def check(choice: str, backend: str) -> None:
    if choice == "device" and backend == "cpu":
        raise SettingsError(
            'decode_on="device" decodes in Triton kernels, and the backend here is "cpu". Use a '
            'GPU with backend="triton", or decode_on="host".'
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
