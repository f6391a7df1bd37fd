"""Reads where Lightning's training loop stands, so that a resume is exact or refused.

The loop is found on the stack, in `lightning.pytorch` or `pytorch_lightning`.
"""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpuaug.core.errors import SettingsError
from gpuaug.dataset.frameworks import caller, in_plain_dataloader
from gpuaug.order.schedule import Cursor, Schedule

State = dict[str, Any]


class LoaderStatus(NamedTuple):
    """What decides which of a loader's epochs goes with the one that Lightning begins."""

    cursor: Cursor
    resuming: bool  # Whether a state was loaded, and no batch has been taken since.
    is_known: bool  # Whether Lightning took the batches of the latest pass.
    streams: bool
    endless: bool


class Untrained:
    """Keeps the states before the batches that Lightning has taken and not yet trained on.

    Those are the batch of a step that is under way, and any that it reads ahead.
    """

    def __init__(self, batch_progress: Any, states: Iterable[State], *, ahead: int) -> None:
        self._progress = batch_progress
        self._ahead = ahead
        self.states = deque(states, maxlen=ahead + 1)

    def note_end(self) -> None:
        """Note that Lightning has found no batch to read ahead."""
        self._ahead = 0

    def state(self) -> State | None:
        """The state before the first untrained batch, or None if there is no such batch."""
        steps = self._progress.current
        count = min(self._ahead + steps.ready - steps.processed, len(self.states))
        return self.states[-count] if count else None


class Fit:
    """A run of `trainer.fit`, at this moment."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self._batches = loop.epoch_loop.batch_progress
        self.epoch: int = loop.epoch_progress.current.processed
        self.step: int = self._batches.current.ready
        self.has_checkpoint = loop.trainer.ckpt_path is not None

    @property
    def in_mid_epoch(self) -> bool:
        """Whether it resumes an epoch of which batches are left."""
        in_a_step = self.step > self._batches.current.processed
        has_begun = self._loop.restarting and self.step
        return bool(has_begun and (in_a_step or not self._batches.is_last_batch))

    def epoch_for(self, loader: LoaderStatus) -> int:
        """The loader's epoch for the one that Lightning begins.

        Lightning's number serves only for a start. It skips one at some resumes, and may go through
        the shorter of two loaders several times in one.
        """
        own = loader.cursor.epoch
        if loader.endless:
            return self.epoch
        if loader.resuming and not self.has_checkpoint:  # The user has given the place.
            return own
        if loader.resuming or (loader.is_known and (self.epoch or self.in_mid_epoch)):
            was_left = loader.cursor.step and not self.in_mid_epoch
            return own + 1 if was_left else own
        return self.epoch

    def epoch_at_first_batch(self, loader: LoaderStatus) -> int:
        """The epoch of a pass, which makes up for a `set_epoch` that a wrapper swallowed."""
        if loader.resuming or loader.is_known:
            is_due = loader.resuming and not loader.streams
        else:
            self._check_without_state(loader.cursor)
            is_due = loader.cursor == Cursor()
        return self.epoch_for(loader) if is_due and not self.step else loader.cursor.epoch

    def _check_without_state(self, at: Cursor) -> None:
        """Refuse to resume with a loader that has been given no state."""
        resumes = self._loop.restarting or getattr(self._loop, "is_resuming", False)
        if resumes and (at.epoch, at.step) != (self.epoch, self.step):
            raise SettingsError(
                f"Lightning resumes at epoch {self.epoch}, batch {self.step}, and its checkpoint "
                "has given the Dataset no state, so batches would be repeated. Pass start_offset= "
                "the number of samples trained on so far. For later checkpoints to have the state, "
                "give Lightning the Dataset itself."
            )

    def begin_pass(self, earlier: Untrained | None) -> Untrained:
        """Go on from the last pass's states. Lightning reads ahead if there is no length."""
        fetcher = self._loop._data_fetcher
        ahead = getattr(fetcher, "prefetch_batches", 0) if fetcher.length is None else 0
        states = earlier.states if earlier else ()
        return Untrained(self._batches, states, ahead=ahead)


def fit_that_sets_epoch() -> Fit | None:
    """The fit, if Lightning itself is calling, to begin an epoch of training."""
    loop = _training_loop()
    return Fit(loop) if loop and caller(".utilities.data") else None


def fit_that_fetches() -> Fit | None:
    """The fit, if Lightning itself is calling, to take a batch to train on."""
    loop = _training_loop()
    if not (loop and caller(".loops.fetchers")):
        return None
    if in_plain_dataloader():
        raise SettingsError(
            "A DataLoader hides the Dataset's state from Lightning, so a resumed run would repeat "
            "batches. Give Lightning the Dataset itself, with no DataLoader around it."
        )
    return Fit(loop)


def state_left_unloaded(loader: object) -> Any:
    """The loader's state in a checkpoint from an epoch's end, which Lightning never loads.

    It is given once, and otherwise None.
    """
    loop = _training_loop()
    states = getattr(loop, "_combined_loader_states_to_load", [])
    if not states or loop._combined_loader is None:
        return None
    stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
    for place, (each, saved) in enumerate(zip(stateful, states, strict=False)):
        if saved and (each is loader or getattr(each, "dataset", None) is loader):
            states[place] = None
            return saved.get("dataset_state", saved)  # The first is a StatefulDataLoader's.
    return None


def forget_finished_epoch() -> None:
    """Reset Lightning's count of batches, if it resumes between two epochs.

    It would keep the last epoch's, and so end the next epoch at once.
    """
    loop = _training_loop()
    if not (loop and loop.restarting):
        return
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    was_finished = batches.is_last_batch and batches.current.ready == batches.current.completed
    if was_finished and epochs.started <= epochs.processed:
        batches.reset_on_run()


def check_batch_size(cursor: Cursor, schedule: Schedule) -> None:
    """Refuse a state that Lightning loads in mid-epoch at another global batch size."""
    now = schedule.global_size
    # An order that runs on keeps its first epoch's batch size, so that alone does not tell.
    recounted = cursor.first_batch_size not in (None, now) and cursor.position != cursor.step * now
    if not (recounted and cursor.step) or schedule.steps_per_epoch:
        return
    loop = _training_loop()
    if loop and Fit(loop).in_mid_epoch:
        before = cursor.position // cursor.step
        raise SettingsError(
            f"The checkpoint is from mid-epoch at a global batch size of {before:,}, which is now "
            f"{now:,}. Lightning goes on with its old count of batches, so it would lose samples "
            "or skip the validation. Finish this epoch at the old size, or resume from the end of "
            "an epoch."
        )


def _training_loop() -> Any:
    """Lightning's fit loop, if it is a caller and is not validating."""
    frame = caller(".loops.fit_loop")
    return frame.f_locals["self"] if frame and not caller(".loops.evaluation_loop") else None
