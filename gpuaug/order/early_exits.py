"""Notices ranks that have left an epoch early."""

import traceback
import zlib
from collections.abc import Callable
from pathlib import PurePath

import torch.distributed as dist

from gpuaug.core.errors import SettingsError
from gpuaug.order.ranks import has_store, store, while_store_lasts


class EarlyExits:
    """Refuses ranks that are in different epochs because only some of them left a pass early.

    A rank that leaves says so in the process group's store, and the others read that as they finish
    the epoch. No rank waits. Ranks tell their loaders apart by the lines of code that built them.
    """

    def __init__(self) -> None:
        stack = traceback.walk_stack(None)
        lines = [(PurePath(frame.f_code.co_filename).name, line) for frame, line in stack]
        self._loader = zlib.crc32(ascii(lines).encode())
        self._loads = 0

    def forget(self) -> None:
        """Drop all notes, since a loaded state has put all ranks at the same place."""
        self._loads += 1

    def note(self, name: Callable[[], str]) -> None:
        """Tell the others that this rank has left the epoch of that name."""
        if has_store():
            key, rank = self._key(name()), str(dist.get_rank())
            with while_store_lasts():
                store().multi_set([key, f"{key}/{rank}"], [rank, rank])

    def check(self, epoch: int, name: Callable[[], str]) -> None:
        """Raise SettingsError if another rank has left the epoch that this one now finishes."""
        if not has_store():
            return
        key, rank = self._key(name()), dist.get_rank()
        with while_store_lasts():
            if store().check([key]) and not store().check([f"{key}/{rank}"]):
                raise SettingsError(
                    f"Rank {store().get(key).decode()} left epoch {epoch} early and began the "
                    f"next, while rank {rank} went through it, so samples are repeated and lost. "
                    "Call data.set_epoch(epoch) on all ranks before each loop."
                )

    def _key(self, name: str) -> str:
        return f"gpuaug/left/{self._loader}/{self._loads}/{name}"
