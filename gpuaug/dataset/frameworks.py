"""Notices the wrappers around a loader, and refuses those that would repeat or lose batches.

Wrappers leave no trace on a dataset, so they are known by their frames on the stack. Accelerate is
also told which batch ends a pass, so that `accumulate` steps the optimizer there.
"""

import sys
import traceback
import weakref
from types import FrameType
from typing import Any

from torch.utils.data import get_worker_info

from gpuaug.core.errors import SettingsError

_DATALOADER = "torch.utils.data._utils.fetch"
# The modules through which transformers' Trainer reaches a loader.
_BELOW_TRAINER = "gpuaug.", "torch.", "accelerate.", "transformers.trainer_utils"


def check_trainer() -> None:
    """Refuse transformers' Trainer without the mixin. Its callbacks may have their own loaders."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith(_BELOW_TRAINER):
            break
    trainer = frame.f_locals.get("self") if module == "transformers.trainer" else None
    if trainer is not None and not hasattr(trainer, "_gpuaug_training"):
        raise SettingsError(
            "Trainer needs gpuaug.TrainerMixin to take a Dataset. Write `class MyTrainer("
            f"gpuaug.TrainerMixin, {type(trainer).__name__}): pass`, and use that class."
        )


def check_iteration() -> None:
    check_trainer()
    if get_worker_info() is not None:
        raise SettingsError(
            "DataLoader workers would each repeat every batch, and gpuaug has threads of its "
            "own. Iterate over the Dataset itself, or pass batch_size=None and num_workers=0."
        )
    fetcher = caller(_DATALOADER)
    if fetcher and fetcher.f_locals.get("auto_collation"):
        raise SettingsError("gpuaug yields whole batches, so a DataLoader needs batch_size=None.")
    if caller("accelerate.data_loader"):
        raise SettingsError(
            "Accelerate reads ahead of a DataLoader, so each resume would skip a batch, and it "
            "splits the batches among the ranks again. Give Accelerate the Dataset itself, with no "
            "DataLoader around it."
        )


def check_not_skipping() -> None:
    """Refuse skip_first_batches, which would build a DataLoader from the loader's `dataset`."""
    frame = caller("accelerate.data_loader")
    if frame and frame.f_code.co_name == "skip_first_batches":
        raise SettingsError(
            "skip_first_batches cannot skip a Dataset's batches. Leave it out, and call "
            "accelerator.register_for_checkpointing(data) before save_state and load_state. For a "
            "checkpoint without that state, pass start_offset= the samples trained on so far. For "
            "transformers' Trainer, use gpuaug.TrainerMixin."
        )


def in_plain_dataloader() -> bool:
    return caller(_DATALOADER) is not None and not in_stateful_dataloader()


def in_stateful_dataloader() -> bool:
    return caller(".stateful_dataloader") is not None


def caller(module: str) -> FrameType | None:
    """The innermost frame of a module whose name ends so."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((f for f in frames if str(f.f_globals.get("__name__")).endswith(module)), None)


class AcceleratePass:
    """Stands in for a prepared DataLoader in Accelerate's GradientState, for one pass."""

    end_of_dataloader = False  # True from the last batch on.
    # `gather_for_metrics` keeps only this many rows of the last batch, or with 0 all. It must keep
    # all: our fillers end each rank's rows, so they lie in the middle of the gathered ones.
    remainder = 0

    def __init__(self, gradient_state: Any, iterator: object) -> None:
        """Register this pass, until `end` is called or the iterator is garbage collected."""
        gradient_state._add_dataloader(self)
        self.end = weakref.finalize(iterator, gradient_state._remove_dataloader, self)
        self.end.atexit = False


def join_accelerate(iterator: object) -> AcceleratePass | None:
    """Register an iterator with Accelerate, if the program has made an Accelerator."""
    module = sys.modules.get("accelerate.state")
    if module is None or not module.GradientState._shared_state:
        return None
    return AcceleratePass(module.GradientState(), iterator)
