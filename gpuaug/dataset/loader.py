"""What Dataset and its stand-ins share: epochs, iterators, and what frameworks expect."""

import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeVar

from torch.utils.data import IterableDataset

from gpuaug.core import checks, philox
from gpuaug.core.errors import Error
from gpuaug.dataset import frameworks
from gpuaug.order import state
from gpuaug.order.schedule import Cursor

COUNTS = (
    "batches",
    "samples",
    "skipped",
    "seek_decodes",
    "ordinary_decodes",
    "cache_hits",
    "device_decodes",
)
TIMES = ("read_seconds", "decode_seconds", "copy_seconds", "wait_seconds")

L = TypeVar("L", bound="Loader")

log = logging.getLogger("gpuaug")


class Loader(IterableDataset[Any], ABC):
    batch_sampler = None  # Lightning reads this from whatever has a sampler.

    def __init__(self, *, streams: bool, resuming: bool = False) -> None:
        """A new iterator restarts the epoch, unless the loader `streams` or is `resuming`."""
        self._streams, self._resuming = streams, resuming
        self._resumed = resuming  # Until the loop first leaves the way that it resumed on.
        self._pass: object | None = None  # The ticket of the one iterator that may go on.
        self._stats: dict[str, float] = dict.fromkeys((*COUNTS, "damaged_shards", *TIMES), 0)

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._cursor.epoch

    @property
    def sampler(self) -> Any:
        """For training loops that call `loader.sampler.set_epoch`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def __iter__(self) -> Iterator[Any]:
        frameworks.check_iteration(self._endless)
        self.close()
        if not (self._streams or self._resuming):
            self._move(self._start_of(self.epoch), "A new iterator")
        self._pass = object()
        return _Pass(self)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. For the current one, do nothing."""
        epoch = checks.integer("epoch", epoch, 0, philox.MAX_EPOCH)
        if epoch != self.epoch:
            self._stop()
            self._move(self._start_of(epoch), f"set_epoch({epoch})")

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch. It is JSON-safe and the same on every rank."""
        return state.dump(self._cursor, self._identity)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        cursor = state.parse(state_dict, self._identity)
        self._stop()
        self._cursor, self._resuming, self._resumed = self._adopt(cursor), True, True

    def stats(self) -> dict[str, float]:
        """Totals over the batches delivered so far. The threads' seconds are added together."""
        return dict(self._stats)

    def close(self) -> None:
        """End the current iterator and its threads. A new iterator may follow."""
        self._pass = None
        self._stop()

    def __enter__(self: L) -> L:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _cursor(self) -> Cursor:
        return Cursor()

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return {}

    @property
    def _endless(self) -> bool:
        """Whether a batch that is read ahead and dropped is data lost."""
        return False

    def _move(self, to: Cursor, cause: str) -> None:
        at = self._cursor
        if self._resumed and to != at and (to.epoch < at.epoch or at.step) and not self._endless:
            log.warning(
                "%s leaves the resumed run at epoch %d, step %d, so samples are repeated or lost.",
                *(cause, at.epoch, at.step),
            )
            self._resumed = False
        self._cursor, self._resuming = to, False

    def _adopt(self, loaded: Cursor) -> Cursor:
        return loaded

    def _start_of(self, epoch: int) -> Cursor:
        return Cursor(epoch)

    @abstractmethod
    def _next(self) -> tuple[Any, Cursor]:
        """The batch at the cursor, and the cursor after it."""

    def _stop(self) -> None:
        """Drop whatever was made ahead of the cursor."""


class _Pass(Iterator[Any]):
    """One iterator. It starts no thread before its first batch and leaves none after its last.

    After an exception, the next call tries the same batch again.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader, self._ticket, self._finished = loader, loader._pass, False

    def __next__(self) -> Any:
        loader = self._loader
        if self._finished or loader._pass is None:
            raise StopIteration
        if loader._pass is not self._ticket:
            raise Error("A newer iterator has closed this one. Make one Dataset for each loop.")
        try:
            batch, loader._cursor = loader._next()
        except BaseException as error:
            loader._stop()
            if isinstance(error, Error):  # Its frames hold it, and so a batch, in a cycle.
                traceback.clear_frames(error.__traceback__)
            if isinstance(error, StopIteration):  # It would pass for the end of the epoch.
                raise Error("A function given to the Dataset raised StopIteration.") from error
            raise
        loader._resuming, self._finished = False, loader._cursor.step == 0
        if self._finished:
            loader._stop()
        return batch

    def __del__(self) -> None:
        if self._loader._pass is self._ticket:
            self._loader._stop()
