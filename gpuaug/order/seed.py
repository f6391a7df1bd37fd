"""A loader's seed: the one that it was given, or else torch's, on which all ranks agree.

Ranks agree through the process group's store, since a collective would hang when only one of them
looks at a batch. Each numbers the seeds under which it builds loaders, as the runs of a sweep, so a
loader that one rank builds alone changes no number. For each run rank 0 offers its seed, and the
first proposal that reaches the store holds for all.
"""

import logging
import time
from collections.abc import Callable
from typing import ClassVar

import torch
import torch.distributed as dist

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.order.ranks import Ranks, has_store, store, while_store_lasts

_PATIENCE_SECONDS = 15.0  # With ranks that are late, or that do not build this loader at all.
_POLL_SECONDS = 0.02
_AT_IMPORT = torch.initial_seed()

log = logging.getLogger("gpuaug")


class Seed:
    """Torch's is read at the first use, so `torch.manual_seed` may follow the constructor."""

    # For each kind of loader: the run in which this process built the last, and under which seed.
    _newest: ClassVar[dict[str, tuple[int, int]]] = {}

    def __init__(self, given: int | None, ranks: Ranks, kind: str, *, splits: bool) -> None:
        """`kind` is the same on all ranks, and tells this loader from most others.

        If the seed `splits` the samples among the ranks, two seeds would repeat and lose some.
        """
        self._splits = splits
        self.is_given = given is not None
        self._fixed = None if given is None else checks.seed(given)
        self._found: int | None = None
        self._ranks = ranks
        self._kind = f"{kind}, given {self.is_given}, shared {ranks.world_size != 1}"
        self._at_start = torch.initial_seed() if self._fixed is None else self._fixed
        run, seed = Seed._newest.get(self._kind, (0, self._at_start))
        self._run = run if seed == self._at_start else run + 1
        Seed._newest[self._kind] = self._run, self._at_start
        if given is None and ranks.world_size != 1 and has_store():
            with while_store_lasts():
                self._announce(self._at_start)

    @property
    def value(self) -> int:
        if self._fixed is not None:
            return self._fixed
        if self._found is None:
            self._found = self._find()
        return self._found

    def fix(self, value: int) -> None:
        """To that of a loaded state."""
        self._fixed = value

    def look_again(self) -> None:
        """A run begins, and torch may have been seeded or the ranks started since the last use."""
        self._found = None

    def check_ranks_agree(self) -> None:
        """Refuse a given seed that rank 0 gave to no such loader, once it has reached this run."""
        ranks = self._ranks
        if not (self._splits and self.is_given and has_store()) or ranks.world_size or ranks.group:
            return
        built, seen = self._key("built", self._run), f"gpuaug/{self._kind}/{self._fixed}"
        with while_store_lasts():
            if dist.get_rank() == 0:
                store().multi_set([seen, built], ["1", "1"])
            elif store().check([built]) and not _comes_true(lambda: store().check([seen])):
                raise SettingsError(
                    f"Rank {dist.get_rank()} has seed={self._fixed}, and rank 0 has another, so "
                    "samples would be repeated and lost. Give all ranks the same seed, or none. "
                    "Each still gets its own samples and crops."
                )

    def _find(self) -> int:
        own = torch.initial_seed()
        _, newest = Seed._newest.get(self._kind, (0, _AT_IMPORT))  # A spawned process built none.
        if own == newest:  # It was set for this loader, or a later one.
            own = self._at_start
        if self._ranks.world_size == 1:
            return own
        _, size = self._ranks.resolve()
        if not has_store() or size > dist.get_world_size():
            return own if size == 1 and self._ranks.group is None else 0
        with while_store_lasts():
            return self._agree(own, size)
        if self._splits:
            raise SettingsError(
                "Rank 0 has ended, so this rank cannot learn its seed. Call "
                "torch.distributed.barrier() at the end of the program, or pass seed=."
            )
        return own

    def _announce(self, own: int) -> None:
        rank = dist.get_rank()
        if rank == 0:
            store().set(self._key("offer", self._run), str(own))
        if store().add(self._key(f"built by {rank}", self._run), 1) == 1:
            store().add(self._key("built", self._run), 1)

    def _agree(self, own: int, size: int) -> int:
        """`size` ranks load data. A run that fewer have reached gets the seed of the one before.

        A rank that is seeded alone counts ahead from then on, and must still agree.
        """
        self._announce(own)
        run = self._run
        # If this rank was seeded after it built the loader, rank 0's offer may be out of date too.
        takes_offer = own == self._at_start or dist.get_rank() == 0

        def is_ready() -> bool:
            has_offer = takes_offer and self._get("offer", run) and self._is_common(run, size)
            return bool(has_offer or self._get("seed", run))

        if not _comes_true(is_ready):
            log.warning(
                "This rank waited %.0f s for the others, to agree on a seed. Seed torch and build "
                "each Dataset on all ranks, or pass seed=.",
                _PATIENCE_SECONDS,
            )
        common = next(n for n in range(run, -1, -1) if self._is_common(n, size))
        proposal = self._get("offer", common) if takes_offer or common < run else ""
        for each in range(common, run + 1):
            key = self._key("seed", each)
            proposal = store().compare_set(key, "", proposal or str(own)).decode()
        return int(proposal)

    def _is_common(self, run: int, size: int) -> bool:
        return not run or bool(self._get("seed", run)) or int(self._get("built", run) or 0) >= size

    def _get(self, what: str, run: int) -> str:
        """Empty if it is not there. The store's own `get` would wait."""
        key = self._key(what, run)
        return store().get(key).decode() if store().check([key]) else ""

    def _key(self, what: str, run: int) -> str:
        return f"gpuaug/{self._kind}/{run}/{what}"


def _comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
