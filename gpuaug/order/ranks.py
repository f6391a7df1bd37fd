"""Which of how many data-parallel ranks this process is."""

from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from gpuaug.core import checks, launcher
from gpuaug.core.errors import SettingsError


@dataclass(frozen=True)
class Ranks:
    """What the user said. `resolve` finds the rest, and never communicates."""

    rank: int | None = None
    world_size: int | None = None
    group: Any = None

    def __post_init__(self) -> None:
        if self.world_size is not None:
            checks.integer("world_size", self.world_size)
        if self.rank is not None:
            checks.integer("rank", self.rank, 0, self.world_size and self.world_size - 1)
        if self.group is None:
            return
        if (self.rank, self.world_size) != (None, None):
            raise SettingsError("group gives the rank and the world_size. Pass it or them.")
        if isinstance(self.group, int):  # What new_group returns to a rank that it leaves out.
            raise _outsider()
        if hasattr(self.group, "get_group"):
            if self.group.ndim != 1:
                raise SettingsError('group must be one dimension of the mesh, as mesh["dp"].')
            checks.settle(self, group=self.group.get_group())
        if dist.is_available() and isinstance(self.group, dist.ProcessGroup):
            checks.settle(self, group=dist.get_process_group_ranks(self.group))
        members = [checks.integer("A rank in group", rank, 0) for rank in checks.items(self.group)]
        if len(set(members)) != max(len(members), 1):
            raise SettingsError(f"group must name one or more ranks, once each, not {members}.")
        checks.settle(self, group=members)

    def resolve(self) -> tuple[int, int]:
        """From torch.distributed, else torchrun's variables, else (0, 1)."""
        if dist.is_available() and dist.is_initialized():
            rank, size = dist.get_rank(), dist.get_world_size()
        else:
            rank, size = launcher.variable("RANK", -1), launcher.variable("WORLD_SIZE", 1)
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
        if self.rank is None:
            return checks.integer("rank", rank if size > 1 else 0, 0, size - 1), size
        return checks.integer("rank", self.rank, 0, size - 1), size


def _outsider() -> SettingsError:
    return SettingsError("This rank is not in group. If it loads no data, use PlaceholderBatches.")
