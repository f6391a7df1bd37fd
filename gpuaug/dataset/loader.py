"""What Dataset and its stand-ins share: epochs, iterators, and what frameworks expect."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

from torch.utils.data import IterableDataset

from gpuaug.core import checks, philox
from gpuaug.core.errors import Error, SettingsError
from gpuaug.dataset import frameworks, under_accelerate, under_lightning
from gpuaug.dataset.lookalike import Sampler, Samples
from gpuaug.order import state
from gpuaug.order.early_exits import EarlyExits
from gpuaug.order.schedule import Cursor
from gpuaug.pipeline import stats

L = TypeVar("L", bound="Loader")


class Loader(IterableDataset[Any], ABC):
    batch_sampler = None  # Lightning reads this from whatever has a sampler.
    transform: Any

    # The latest pass, while it has not reached the end of its epoch:
    _taken = 0  # Its batches so far.
    _began_at = Cursor()
    _follows_look = False  # Whether the pass before it took a single batch.
    _repeats = False  # Whether `set_epoch` has asked for its epoch since its last batch.

    _loaded_late = False  # Whether the state came only as a pass began, unseen by the loop.
    _lightning: under_lightning.Pass | None = None
    _early_exits: EarlyExits | None = None  # If the ranks share each epoch's samples.

    def __init__(self, *, streams: bool, resuming: bool = False) -> None:
        """If it `streams`, a new iterator goes on where the last one stopped."""
        self._streams = streams
        self._resuming = resuming  # Until the first batch after a state was loaded.
        self._ticket: object | None = None  # Held by the one iterator that may go on.
        self._stats = stats.zeros()

    @property
    def epoch(self) -> int:
        """The current epoch. It advances with its last batch, or with the next iterator."""
        return self._cursor.epoch

    @property
    def sampler(self) -> Any:
        """As a DataLoader's DistributedSampler, it has `set_epoch` and a length."""
        return Sampler(self)

    @property
    def dataset(self) -> Any:
        """As a DataLoader's, it has a length, a `transform` and, where known, `classes`."""
        frameworks.check_not_skipping()
        return vars(self).get("dataset", Samples(self))

    @dataset.setter
    def dataset(self, own: Any) -> None:
        """A subclass may use the name for something of its own."""
        vars(self)["dataset"] = own

    @abstractmethod
    def _replace_transform(self, transform: Any) -> None:
        """From the next iterator on."""

    def __iter__(self) -> Iterator[Any]:
        frameworks.check_iteration()
        self.close()
        if saved := under_lightning.state_left_unloaded(self):
            self._load_between_epochs(saved)
        under_lightning.forget_finished_epoch()
        if self._endless:
            self._take_back_unused()
        elif self._taken and not self._streams:
            self._leave_pass()
        self._ticket = object()
        return _EpochIterator(self)

    def __getitem__(self, index: Any) -> Any:
        raise TypeError(
            f"A {type(self).__name__} yields whole batches, and cannot be indexed. For a look at "
            "one, write next(iter(data)). To choose samples, wrap the source in gpuaug.Subset."
        )

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, from its start or from a state that was loaded in it."""
        epoch = checks.integer("epoch", epoch, 0, philox.MAX_EPOCH)
        self._early_exits = None  # The program keeps its ranks together itself.
        if fit := under_lightning.fit_that_sets_epoch():
            epoch = self._epoch_in(fit)
        if epoch == self.epoch:
            self._repeats = True
            return
        if epoch < self.epoch and not self._endless:
            self._check_may_go_back(epoch)
        self._stop()
        self._move(self._start_of(epoch))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch, in values that JSON can hold.

        It is the same on every rank, except with packing. Under Lightning, it is the place after
        the last batch that was trained on.
        """
        return (self._lightning and self._lightning.state()) or self._save(self._cursor)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next iterator go on from a saved place."""
        cursor = self._restore(state_dict)
        self._stop()
        self._move(cursor)
        self._resuming = True
        self._loaded_late = frameworks.in_stateful_dataloader()
        self._lightning = None
        if self._early_exits:
            self._early_exits.forget()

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

    def _load_between_epochs(self, saved: Mapping[str, Any]) -> None:
        """The next epoch may have other data or settings, unless it continues a stream."""
        try:
            self.load_state_dict(saved)
        except SettingsError:
            if self._streams:
                raise

    def _leave_pass(self) -> None:
        """End the epoch of a pass that was left early, unless that only looked at one batch.

        A run of such looks is a loop that calls `next(iter(data))`, which needs new batches.
        """
        is_look = self._taken == 1 and not self._lightning
        repeats = self._repeats
        if is_look and (repeats or not self._follows_look):
            self._move(self._began_at)
        elif repeats:
            self._move(self._start_of(self.epoch))
        else:
            if self._early_exits:
                self._early_exits.note(self._epoch_name)
            self._move(self._start_of(self.epoch + 1))
        self._follows_look = is_look and not repeats

    def _epoch_name(self) -> str:
        """It tells this epoch from those of other data, seeds and settings."""
        return str(self._save(Cursor(self.epoch)))

    def _epoch_in(self, fit: under_lightning.Fit) -> int:
        """The epoch to take for the one that Lightning begins.

        Its number serves only for a start. Lightning skips one at some resumes, and may go through
        the shorter of two loaders several times in one.
        """
        if self._endless:
            return fit.epoch
        if self._resuming and not fit.has_checkpoint:  # The user has given the place.
            return self.epoch
        if self._resuming or (self._lightning and (fit.epoch or fit.in_mid_epoch)):
            was_left = self._cursor.step and not fit.in_mid_epoch
            return self.epoch + 1 if was_left else self.epoch
        return fit.epoch

    def _join_lightning(self) -> None:
        """Before a pass's first batch. It makes up for a `set_epoch` that a wrapper swallowed."""
        fit = under_lightning.fit_that_fetches()
        if fit is None:
            self._lightning = None
            return
        is_new = not (self._resuming or self._lightning)
        if is_new:
            fit.check_without_state(self._cursor)
        is_due = self._cursor == Cursor() if is_new else self._resuming and not self._streams
        if is_due and not fit.step and (epoch := self._epoch_in(fit)) != self.epoch:
            self._move(self._start_of(epoch))
        self._lightning = fit.begin_pass(self._lightning)

    def _take_back_unused(self) -> None:
        """Return to a batch that Lightning read ahead and dropped with its iterator."""
        if self._lightning and (saved := self._lightning.state()):
            self._move(self._restore(saved)._replace(epoch=self.epoch))

    def _check_may_go_back(self, epoch: int) -> None:
        if self._resuming or self._loaded_late:
            raise SettingsError(
                f"set_epoch({epoch}) would take the resumed run back from epoch {self.epoch}, and "
                "repeat its batches. Leave set_epoch out, or count epochs from data.epoch."
            )

    def _move(self, to: Cursor) -> None:
        self._cursor = to
        self._taken = 0
        self._follows_look = False
        self._repeats = False

    def _advance(self) -> Any:
        """The batch at the cursor, which then moves past it."""
        at = self._cursor
        before = self._lightning and self._save(at)
        batch, after = self._next()
        if self._early_exits and not after.step:
            self._early_exits.check(at.epoch, self._epoch_name)
        if self._lightning and before:
            self._lightning.states.append(before)
        self._resuming = False
        self._repeats = False
        if not self._taken:
            self._began_at = at
        if after.step:
            self._cursor = after
            self._taken += 1
        else:
            self._move(after)
        return batch

    def _first_batch(self) -> Any:
        """Of a pass that is gpuaug's own, and so nothing to a framework that is on the stack."""
        with self:
            iter(self)
            return self._advance()

    def _save(self, cursor: Cursor) -> dict[str, Any]:
        return state.dump(cursor, {})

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
        self._started = False
        self._finished = False
        self._accelerate: under_accelerate.Pass | None = None

    def __next__(self) -> Any:
        loader = self._loader
        if self._finished or loader._ticket is None:
            self._leave_frameworks()
            raise StopIteration
        if loader._ticket is not self._ticket:
            raise Error("A newer iterator has closed this one. Make one Dataset for each loop.")
        if not self._started:
            self._join_frameworks()
        try:
            batch = loader._advance()
        except BaseException as error:
            loader._stop()
            if isinstance(error, Error):
                # The frames that it passed hold it and a batch, which the cycle would keep alive.
                traceback.clear_frames(error.__traceback__)
            if isinstance(error, StopIteration):  # It would pass for the end of the epoch.
                raise Error("A function given to the Dataset raised StopIteration.") from error
            raise
        self._finished = loader._cursor.step == 0
        if self._finished:
            loader._stop()
        if self._accelerate:
            self._accelerate.end_of_dataloader = self._finished
        return batch

    def _join_frameworks(self) -> None:
        self._loader._join_lightning()
        self._accelerate = under_accelerate.join(self)
        self._started = True

    def _leave_frameworks(self) -> None:
        if self._accelerate:
            self._accelerate.end()
        if self._loader._lightning and self._loader._ticket is self._ticket:
            self._loader._lightning.note_end()

    def __del__(self) -> None:
        if self._loader._ticket is self._ticket:
            self._loader._stop()
