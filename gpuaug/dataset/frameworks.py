"""Notices the ways in which a framework would silently repeat or lose batches.

Wrappers leave no trace on a dataset, so they are known by their frames on the stack.
"""

import logging
import traceback
from types import FrameType

from torch.utils.data import get_worker_info

from gpuaug.core.errors import SettingsError
from gpuaug.order.ranks import Ranks

_LIGHTNING = ".utilities.combined_loader"

log = logging.getLogger("gpuaug")


def check_iteration(endless: bool) -> None:
    if get_worker_info() is not None:
        raise SettingsError(
            "DataLoader workers would each repeat every batch, and gpuaug has threads of its "
            "own. Iterate over the Dataset itself, or pass batch_size=None and num_workers=0."
        )
    fetcher = _caller("torch.utils.data._utils.fetch")
    if fetcher and fetcher.f_locals.get("auto_collation"):
        raise SettingsError("gpuaug yields whole batches, so a DataLoader needs batch_size=None.")
    if _caller("accelerate.data_loader"):
        fix = "Give Accelerate the Dataset itself, with no DataLoader around it."
        if Ranks().resolve()[1] > 1:
            raise SettingsError(f"Accelerate would split this rank's batches again. {fix}")
        log.warning("Accelerate reads ahead, so state_dict() would skip a batch. %s", fix)
    if _caller(_LIGHTNING):
        if fetcher and not _caller(".stateful_dataloader"):
            log.warning(
                "A DataLoader hides the Dataset's epoch and state from Lightning, so a resumed or "
                "shortened epoch repeats batches. Give Lightning the Dataset itself."
            )
        if endless:
            log.warning(
                "Lightning reads ahead of an endless stream, so each resume skips a batch. Give "
                "steps_per_epoch a number."
            )


def note_new_batch_size() -> None:
    """For a state that is loaded in mid-epoch at another global batch size."""
    if _caller(_LIGHTNING):
        log.warning(
            "Lightning counts this epoch's batches as if the global batch size had not changed, so "
            "it may end it early or not validate it. With steps_per_epoch, its count stays right."
        )


def _caller(module: str) -> FrameType | None:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return next((f for f in frames if str(f.f_globals.get("__name__")).endswith(module)), None)
