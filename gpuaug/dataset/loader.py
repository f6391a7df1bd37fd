"""What Dataset and its stand-ins share: epochs, iterators, and what frameworks expect."""

import logging
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

from torch.utils.data import IterableDataset

from gpuaug.core import checks, philox
from gpuaug.core.errors import Error
from gpuaug.dataset import frameworks
from gpuaug.dataset.lookalike import Sampler, Samples
from gpuaug.order import state
from gpuaug.order.schedule import Cursor
from gpuaug.pipeline import stats

L = TypeVar("L", bound="Loader")

log = logging.getLogger("gpuaug")


class Loader(IterableDataset[Any], ABC):
    batch_sampler = None  # Lightning reads this from whatever has a sampler.
    transform: Any

    def __init__(self, *, streams: bool, resuming: bool = False) -> None:
        """A new iterator restarts the epoch, unless the loader `streams` or is `resuming`."""
        self._streams = streams
        self._resuming = resuming  # Until the first batch after a state was loaded.
        self._on_resumed_run = resuming  # Until the cursor is first moved off that run's course.
        self._ticket: object | None = None  # Held by the one iterator that may go on.
        self._stats = stats.zeros()
        self._batches_restarted = 0  # That new iterators have taken back in this epoch.
        self._told_of_restart = False

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._cursor.epoch

    @property
    def sampler(self) -> Any:
        """As a DataLoader's DistributedSampler, it has `set_epoch` and a length."""
        return Sampler(self)

    @property
    def dataset(self) -> Any:
        """As a DataLoader's, it has a length, a `transform` and, where known, `classes`."""
        return vars(self).get("dataset", Samples(self))

    @dataset.setter
    def dataset(self, own: Any) -> None:
        """A subclass may use the name for something of its own."""
        vars(self)["dataset"] = own

    @abstractmethod
    def _replace_transform(self, transform: Any) -> None:
        """From the next iterator on."""

    def __iter__(self) -> Iterator[Any]:
        frameworks.check_iteration(self._endless)
        self.close()
        if not (self._streams or self._resuming):
            self._note_restart()
            self._move(self._start_of(self.epoch), "A new iterator")
        self._ticket = object()
        return _EpochIterator(self)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. For the current one, do nothing."""
        epoch = checks.integer("epoch", epoch, 0, philox.MAX_EPOCH)
        if epoch != self.epoch:
            self._stop()
            self._move(self._start_of(epoch), f"set_epoch({epoch})")

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch, in values that JSON can hold."""
        return state.dump(self._cursor, {})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next iterator go on from a saved place."""
        cursor = self._restore(state_dict)
        self._stop()
        self._cursor = cursor
        self._resuming = True
        self._on_resumed_run = True

    def stats(self) -> dict[str, float]:
        """Totals over the batches delivered so far. The threads' seconds are added together."""
        return dict(self._stats)

    def close(self) -> None:
        """End the current iterator and its threads. A new iterator may follow."""
        self._ticket = None
        self._stop()

    def __enter__(self: L) -> L:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _cursor(self) -> Cursor:
        return Cursor()

    @property
    def _endless(self) -> bool:
        """Whether it is one stream without epochs, which never returns to a dropped batch."""
        return False

    @property
    def _epochs_differ(self) -> bool:
        """Whether anything is random, so that repeating an epoch loses something."""
        return False

    def _note_restart(self) -> None:
        """A DataLoader would reshuffle here. One look at a batch before the loop is harmless."""
        at = self._cursor
        self._batches_restarted = self._batches_restarted + at.step if at.step else 0
        if self._batches_restarted > 1 and self._epochs_differ and not self._told_of_restart:
            self._told_of_restart = True
            log.warning(
                "A new iterator restarts epoch %d, which the last left early, so it gives the same "
                "batches again. Call set_epoch(epoch) before each loop, or give steps_per_epoch "
                "for one stream that goes on from loop to loop.",
                at.epoch,
            )

    def _move(self, to: Cursor, cause: str) -> None:
        at = self._cursor
        breaks_off = to != at and (to.epoch < at.epoch or at.step)
        if self._on_resumed_run and breaks_off and not self._endless:
            log.warning(
                "%s leaves the resumed run at epoch %d, step %d, so samples are repeated or lost.",
                cause,
                at.epoch,
                at.step,
            )
            self._on_resumed_run = False
        self._cursor = to
        self._resuming = False

    def _restore(self, saved: Mapping[str, Any]) -> Cursor:
        return state.parse(saved, {})

    def _start_of(self, epoch: int) -> Cursor:
        return Cursor(epoch)

    @abstractmethod
    def _all_samples(self) -> int:
        """In one lap of the data."""

    @abstractmethod
    def _own_samples(self) -> int:
        """This rank's rows in an epoch, with those that `drop_last` drops."""

    def _class_names(self) -> list[str] | None:
        return None

    @abstractmethod
    def _next(self) -> tuple[Any, Cursor]:
        """The batch at the cursor, and the cursor after it."""

    def _stop(self) -> None:
        """Drop whatever was made ahead of the cursor."""


class _EpochIterator(Iterator[Any]):
    """One iterator. It starts no thread before its first batch and leaves none after its last.

    After an exception, the next call tries the same batch again.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._ticket = loader._ticket
        self._finished = False

    def __next__(self) -> Any:
        loader = self._loader
        if self._finished or loader._ticket is None:
            raise StopIteration
        if loader._ticket is not self._ticket:
            raise Error("A newer iterator has closed this one. Make one Dataset for each loop.")
        try:
            batch, loader._cursor = loader._next()
        except BaseException as error:
            loader._stop()
            if isinstance(error, Error):
                # The frames that it passed hold it and a batch, which the cycle would keep alive.
                traceback.clear_frames(error.__traceback__)
            if isinstance(error, StopIteration):  # It would pass for the end of the epoch.
                raise Error("A function given to the Dataset raised StopIteration.") from error
            raise
        loader._resuming = False
        self._finished = loader._cursor.step == 0
        if self._finished:
            loader._stop()
        return batch

    def __del__(self) -> None:
        if self._loader._ticket is self._ticket:
            self._loader._stop()
