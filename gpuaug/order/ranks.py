"""The data-parallel ranks: which of them this process is, and whether they keep in step."""

import traceback
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import torch.distributed as dist

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.system import launcher


@dataclass(frozen=True)
class Ranks:
    """The arguments `rank`, `world_size` and `group`. A group is kept as a list of its ranks."""

    rank: int | None = None
    world_size: int | None = None
    group: Any = None

    def __post_init__(self) -> None:
        last_rank = None
        if self.world_size is not None:
            last_rank = checks.integer("world_size", self.world_size) - 1
        if self.rank is not None:
            checks.integer("rank", self.rank, 0, last_rank)
        if self.group is None:
            return
        if self.rank is not None or self.world_size is not None:
            raise SettingsError("group gives the rank and the world_size. Pass it or them.")
        checks.settle(self, group=_members(self.group))

    def resolve(self) -> tuple[int, int]:
        """(rank, world size). The launcher supplies what was not given. It never communicates."""
        rank, size = _launched()
        size = self.world_size or size
        if rank < 0 and self.rank is None and size > 1:
            raise SettingsError(
                f"There are {size} ranks, but nothing says which this is. Pass rank=, set RANK, "
                "or start the process group first."
            )
        rank = max(rank, 0)
        if self.group is not None:
            if max(self.group) >= size:
                raise SettingsError(f"group names rank {max(self.group)}, but there are {size}.")
            if rank not in self.group:
                raise _outsider()
            return self.group.index(rank), len(self.group)
        size = checks.integer("world_size", size)
        if self.rank is not None:
            rank = self.rank
        elif size == 1:  # As when one rank of many validates on all the data.
            rank = 0
        return checks.integer("rank", rank, 0, size - 1), size


def has_store() -> bool:
    """Whether there are other ranks, and a `store` that this one shares with them."""
    started = dist.is_available() and dist.is_initialized()
    return started and dist.get_world_size() > 1 and dist.get_backend() not in ("mpi", "fake")


def store() -> Any:
    return dist.distributed_c10d._get_default_store()


def while_store_lasts() -> suppress:
    """Leaves the block if the store is gone. It ends with rank 0, which may finish first."""
    return suppress(dist.DistError)


def _launched() -> tuple[int, int]:
    """(rank, world size) from torch.distributed, else from torchrun. An unknown rank is -1."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return launcher.variable("RANK", -1), launcher.variable("WORLD_SIZE", 1)


def _members(group: Any) -> list[int]:
    """The ranks in a process group, in one dimension of a device mesh, or in a list."""
    if isinstance(group, int):  # What new_group returns to a rank that it leaves out.
        raise _outsider()
    if hasattr(group, "get_group"):
        if group.ndim != 1:
            raise SettingsError('group must be one dimension of the mesh, as mesh["dp"].')
        group = group.get_group()
    if dist.is_available() and isinstance(group, dist.ProcessGroup):
        group = dist.get_process_group_ranks(group)
    ranks = checks.items(group)
    members = [checks.integer("A rank in group", rank, 0) for rank in ranks]
    if not members or len(set(members)) < len(members):
        raise SettingsError(f"group must name one or more ranks, once each, not {members}.")
    return members


def _outsider() -> SettingsError:
    return SettingsError("This rank is not in group. If it loads no data, use PlaceholderBatches.")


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
