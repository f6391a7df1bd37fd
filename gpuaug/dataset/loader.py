"""What Dataset and its stand-ins share: a wiring, epochs, iterators and states."""

import math
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch.utils.data import IterableDataset

from gpuaug.core import checks, philox
from gpuaug.core.errors import Error, SettingsError
from gpuaug.dataset import frameworks, under_lightning
from gpuaug.dataset.lookalike import EpochSampler, FixedSettings, Samples
from gpuaug.dataset.wiring import Wiring
from gpuaug.order import state
from gpuaug.order.ranks import EarlyExits
from gpuaug.order.schedule import Cursor
from gpuaug.pipeline.rows import STAT_NAMES, Stats
from gpuaug.transforms.plan import Transform

L = TypeVar("L", bound="Loader")


@dataclass
class _Progress:
    """How far the latest pass has come, until it reaches the end of its epoch."""

    taken: int = 0  # Batches.
    began_at: Cursor | None = None
    follows_look: bool = False  # Whether the pass before it took a single batch.
    repeats: bool = False  # Whether `set_epoch` has asked for its epoch since its last batch.


class Loader(FixedSettings, IterableDataset[Any], ABC):
    batch_sampler = None  # Lightning reads this from whatever has a sampler.

    _transform: Transform | None
    _iterator_id: object | None = None  # Held by the one iterator that may go on.
    _loaded_late = False  # Whether the state came only as a pass began, unseen by the loop.
    _lightning: under_lightning.Untrained | None = None
    _early_exits: EarlyExits | None = None  # If the ranks share each epoch's samples.

    def __init__(
        self, wiring: Wiring, stream_steps: float | None, *, resuming: bool = False
    ) -> None:
        """With `stream_steps` in an epoch, a new iterator goes on where the last one stopped."""
        self.batch_size = wiring.settings.batching.batch_size
        self._wiring = wiring
        self._streams = stream_steps is not None
        self._endless = stream_steps == math.inf
        self._resuming = resuming  # Until the first batch after a state was loaded.
        self._progress = _Progress()
        self._stats: Stats = dict.fromkeys(STAT_NAMES, 0)

    @property
    def device(self) -> torch.device:
        """Where the batches lie."""
        return self._wiring.settings.placement.device

    @property
    def backend(self) -> str:
        """Which backend runs: "triton" or "cpu"."""
        return self._wiring.settings.placement.backend

    @property
    def transform(self) -> Transform | None:
        """As it was given. Change it or assign another, and the next iterator follows."""
        return self._transform

    @transform.setter
    def transform(self, transform: Transform | None) -> None:
        if self._given is None:  # A subclass's constructor has yet to call this one.
            self._transform = transform
        else:
            self._replace_transform(transform)

    @property
    def epoch(self) -> int:
        """The current epoch. It advances with its last batch, or with the next iterator."""
        return self._cursor.epoch

    @property
    def sampler(self) -> Any:
        """As a DataLoader's DistributedSampler, it has `set_epoch` and a length."""
        return EpochSampler(self)

    @property
    def dataset(self) -> Any:
        """As a DataLoader's, it has a length, a `transform` and, where known, `classes`."""
        frameworks.check_not_skipping()
        return vars(self).get("dataset", Samples(self))

    @dataset.setter
    def dataset(self, own: Any) -> None:
        """A subclass may use the name for something of its own."""
        vars(self)["dataset"] = own

    def __iter__(self) -> Iterator[Any]:
        frameworks.check_iteration()
        self.close()
        self._follow_changes()
        if saved := under_lightning.state_left_unloaded(self):
            self._load_between_epochs(saved)
        under_lightning.forget_finished_epoch()
        if self._endless:
            self._take_back_unused()
        elif self._progress.taken and not self._streams:
            self._leave_pass()
        self._iterator_id = object()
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
            epoch = fit.epoch_for(self._status())
        if epoch == self.epoch:
            self._progress.repeats = True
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
        self._iterator_id = None
        self._stop()

    def __enter__(self: L) -> L:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy stands at the same place, and has no iterator.

        It gets gpuaug's own steps and no source as it was given, since the user's may not pickle.
        """
        transform = self._transform and self._own_steps()
        own = {
            "_transform": transform,
            "_stats": self.stats(),
            "_progress": replace(self._progress),
        }
        return vars(self) | own | {"_given": {}, "_iterator_id": None}

    @cached_property
    def _cursor(self) -> Cursor:
        return Cursor()

    def _own_steps(self) -> Transform | None:
        """The transform in gpuaug's own steps."""
        plan = self._wiring.settings.plan_for(self._transform)
        return plan.description if plan else None

    def _replace_transform(self, transform: Transform | None) -> None:
        """Check a transform now, and leave it for the next iterator to follow."""
        if plan := self._wiring.settings.plan_for(transform, warns=True):
            self._wiring.with_plan(plan)
        self._transform = transform

    def _follow_changes(self) -> None:
        """Rewire if the transform or another library's mix was replaced, or changed in place."""
        self._wiring = self._wiring.updated(self._transform)

    def _count(self, amounts: Stats) -> None:
        for name, amount in amounts.items():
            self._stats[name] += amount

    def _load_between_epochs(self, saved: Mapping[str, Any]) -> None:
        """Load a state from an epoch's end. Outside a stream, it may be from other settings."""
        try:
            self.load_state_dict(saved)
        except SettingsError:
            if self._streams:
                raise

    def _leave_pass(self) -> None:
        """End the epoch of a pass that was left early, unless that only looked at one batch.

        A run of such looks is a loop that calls `next(iter(data))`, which needs new batches.
        """
        left = self._progress
        is_look = left.taken == 1 and not self._lightning
        if is_look and left.began_at and (left.repeats or not left.follows_look):
            self._move(left.began_at)
        elif left.repeats:
            self._move(self._start_of(self.epoch))
        else:
            if self._early_exits:
                self._early_exits.note(self._epoch_name)
            self._move(self._start_of(self.epoch + 1))
        self._progress.follows_look = is_look and not left.repeats

    def _epoch_name(self) -> str:
        """A name that tells this epoch from those of other data, seeds and settings."""
        return str(self._save(Cursor(self.epoch)))

    def _status(self) -> under_lightning.LoaderStatus:
        return under_lightning.LoaderStatus(
            self._cursor, self._resuming, bool(self._lightning), self._streams, self._endless
        )

    def _join_lightning(self) -> None:
        """Before a pass's first batch, follow Lightning if that is what takes it."""
        fit = under_lightning.fit_that_fetches()
        if fit and (epoch := fit.epoch_at_first_batch(self._status())) != self.epoch:
            self._move(self._start_of(epoch))
        self._lightning = fit.begin_pass(self._lightning) if fit else None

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
        self._progress = _Progress()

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
        self._progress.repeats = False
        self._progress.began_at = self._progress.began_at or at
        if after.step:
            self._cursor = after
            self._progress.taken += 1
        else:
            self._move(after)
        return batch

    def _save(self, cursor: Cursor) -> dict[str, Any]:
        return state.dump(cursor, {})

    def _restore(self, saved: Mapping[str, Any]) -> Cursor:
        return state.parse(saved, {})

    def _start_of(self, epoch: int) -> Cursor:
        return Cursor(epoch)

    @abstractmethod
    def _all_samples(self) -> int:
        """How many samples one lap of the data has."""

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
        self._iterator_id = loader._iterator_id
        self._started = False
        self._finished = False
        self._accelerate: frameworks.AcceleratePass | None = None

    def __next__(self) -> Any:
        loader = self._loader
        if self._finished or loader._iterator_id is None:
            self._leave_frameworks()
            raise StopIteration
        if loader._iterator_id is not self._iterator_id:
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
        self._accelerate = frameworks.join_accelerate(self)
        self._started = True

    def _leave_frameworks(self) -> None:
        if self._accelerate:
            self._accelerate.end()
        if self._loader._lightning and self._loader._iterator_id is self._iterator_id:
            self._loader._lightning.note_end()

    def __del__(self) -> None:
        if self._loader._iterator_id is self._iterator_id:
            self._loader._stop()
