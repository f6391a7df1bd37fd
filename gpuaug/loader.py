"""What Dataset and its stand-ins share: epochs, iterators, and what frameworks expect."""

import logging
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeVar

from torch.utils.data import IterableDataset, get_worker_info

from gpuaug import checks, philox, state
from gpuaug.errors import Error, SettingsError
from gpuaug.ranks import Ranks
from gpuaug.schedule import Cursor

COUNTS = ("batches", "samples", "skipped", "seek_decodes")
TIMES = ("read_seconds", "decode_seconds", "copy_seconds", "wait_seconds")

L = TypeVar("L", bound="Loader")

log = logging.getLogger("gpuaug")


class Loader(IterableDataset[Any], ABC):
    def __init__(self, *, streams: bool, resuming: bool = False) -> None:
        """A new iterator restarts the epoch, unless the loader `streams` or is `resuming`."""
        self._streams, self._resuming = streams, resuming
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
        _check_caller()
        self.close()
        if not (self._streams or self._resuming):
            self._cursor = Cursor(self.epoch)
        self._pass = object()
        return _Pass(self)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. For the current one, do nothing."""
        epoch = checks.integer("epoch", epoch, 0, philox.MAX_EPOCH)
        if epoch != self.epoch:
            self._stop()
            self._cursor, self._resuming = self._start_of(epoch), False

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch. It is JSON-safe and the same on every rank."""
        return state.dump(self._cursor, self._identity)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        cursor = state.parse(state_dict, self._identity)
        self._stop()
        self._cursor, self._resuming = cursor, True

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


def _check_caller() -> None:
    """Refuse the wrappers that would repeat or lose batches without a word."""
    if get_worker_info() is not None:
        raise SettingsError(
            "DataLoader workers would each repeat every batch, and gpuaug has threads of its "
            "own. Iterate over the Dataset itself, or pass batch_size=None and num_workers=0."
        )
    # Accelerate's wrappers leave no trace on a dataset but their frames.
    wrappers = "accelerate.data_loader"
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    if wrappers in sys.modules and wrappers in callers:
        fix = "Give Accelerate the Dataset itself, with no DataLoader around it."
        if Ranks().resolve()[1] > 1:
            raise SettingsError(f"Accelerate would split this rank's batches again. {fix}")
        log.warning("Accelerate reads ahead, so state_dict() would skip a batch. %s", fix)
