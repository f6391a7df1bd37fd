"""Puts a Dataset where a run of Trainer begins, and its state into checkpoints.

See docs/internals/formats.md for the file.
"""

import json
from pathlib import Path
from typing import Any

import torch.distributed as dist

from gpuaug.cooking.packing import PackingFeed
from gpuaug.cooking.packs import PackCursor
from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.dataset.dataset import Dataset
from gpuaug.order.schedule import Cursor

VERSION = 1

_OR_BEGIN_ANEW = "or set ignore_data_skip=True, which begins the epoch anew"


class Training:
    """One call of `train`. It starts at the Dataset's beginning, whatever that has delivered."""

    def __init__(self, trainer: Any, data: Dataset) -> None:
        self.data = data
        self._trainer = trainer
        self._before_step: dict[int, dict[str, Any]] = {}  # The latest step's state, by its number.

        args, seed = trainer.args, data._wiring.settings.seed
        if not seed.is_given:
            own = args.seed if args.data_seed is None else args.data_seed
            seed.fix(checks.seed(from_each_rank(args, own)[0]))  # Two seeds would lose samples.
        rewind(data)

    def begin_step(self) -> None:
        """Note the state before a step's batches, which are all taken before the first is used."""
        self._before_step = {self._trainer.state.global_step: self.data.state_dict()}

    def save(self, checkpoint: Path) -> None:
        if self._packs or self._trainer.args.should_save:
            saved = {"version": VERSION, "epoch_steps": self._epoch_steps, "state": self._state()}
            checkpoint.mkdir(parents=True, exist_ok=True)
            self._file_in(checkpoint).write_text(json.dumps(saved, indent=1), encoding="utf-8")

    def resume(self, checkpoint: Path, counted: tuple[int, int]) -> tuple[int, int]:
        """Load the state, and return its epoch and the batches of that which are done.

        `counted` is the same by Trainer's count of steps, which is off once an epoch was cut short.
        """
        file, data = self._file_in(checkpoint), self.data
        if self._trainer.args.ignore_data_skip or not file.exists():
            if counted[1]:
                raise SettingsError(
                    f"{checkpoint} is from mid-epoch and has no {file.name}, so the samples that "
                    f"were trained on are unknown. Resume from an epoch's end, {_OR_BEGIN_ANEW}."
                )
            if self._packs:  # Packs cannot be skipped, so this epoch begins with the first.
                data._move(Cursor(counted[0]))
            return counted
        epoch_steps, state = _read(file)
        try:
            data.load_state_dict(state)
        except SettingsError as error:
            raise SettingsError(f"{file}: {error} Go back to those, {_OR_BEGIN_ANEW}.") from None
        data._resuming = False  # The place is Trainer's, and not one that the user has chosen.
        if epoch_steps != self._epoch_steps:
            raise SettingsError(
                f"An epoch had {epoch_steps} optimizer steps in {checkpoint}, and now has "
                f"{self._epoch_steps}, so Trainer would miscount the epochs. Keep batch size times "
                f"ranks times gradient_accumulation_steps as it was, {_OR_BEGIN_ANEW}."
            )
        if data._endless:
            return counted
        done = len(data) - sum(1 for _ in data._feed.schedule().batches(data._cursor))
        return data.epoch, done - done % self._trainer.args.gradient_accumulation_steps

    @property
    def _packs(self) -> bool:
        """With packing, each rank has a state of its own."""
        return isinstance(self.data._feed, PackingFeed)

    @property
    def _epoch_steps(self) -> int | None:
        if self.data._endless:
            return None
        return -(-len(self.data) // int(self._trainer.args.gradient_accumulation_steps))

    def _file_in(self, checkpoint: Path) -> Path:
        rank = f"_{self._trainer.args.process_index}" if self._packs else ""
        return checkpoint / f"gpuaug_state{rank}.json"

    def _state(self) -> dict[str, Any]:
        """The place of the first batch that the saved model has yet to learn from."""
        data = self.data
        if self._trainer.control.should_epoch_stop and data._cursor.step:
            return data._save(data._start_of(data.epoch + 1))
        return self._before_step.get(self._trainer.state.global_step) or data.state_dict()


def rewind(data: Dataset) -> None:
    """Put a Dataset at the start of its first epoch."""
    data.close()
    data._move(Cursor())
    if isinstance(data._feed, PackingFeed):
        data._feed.places = {0: PackCursor()}
    if data._early_exits:
        data._early_exits.forget()


def from_each_rank(args: Any, own: Any) -> list[Any]:
    """What each of Trainer's processes passes to this call."""
    values = [own] * args.world_size
    if args.world_size > 1:
        dist.all_gather_object(values, own)
    return values


def _read(file: Path) -> tuple[Any, Any]:
    """An epoch's optimizer steps, and the Dataset's state."""
    try:
        saved = json.loads(file.read_bytes())
        if saved["version"] == VERSION:
            return saved["epoch_steps"], saved["state"]
    except (ValueError, TypeError, KeyError):
        raise SettingsError(
            f"{file} is damaged. Resume from another checkpoint, {_OR_BEGIN_ANEW}."
        ) from None
    raise SettingsError(
        f"{file} has version {checks.shown(saved['version'])}. Upgrade gpuaug to load it."
    )
