"""A loader's seed: the one that it was given, or else torch's, on which all ranks agree.

A program may train several times under different seeds, as a sweep does. Each of those is a *run*.
A process counts a new run whenever it builds a loader under another seed than the last, so a
further loader that one rank builds alone does not put that rank's count ahead.
"""

import logging
import time
from collections.abc import Callable
from typing import ClassVar, NamedTuple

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
    """Reads torch's seed at the first use, so `torch.manual_seed` may follow the constructor."""

    # For each kind of loader: the run in which this process built the last, and under which seed.
    _newest: ClassVar[dict[str, tuple[int, int]]] = {}

    def __init__(self, given: int | None, ranks: Ranks, kind: str, *, splits: bool) -> None:
        """`kind` is the same on all ranks, and tells this loader from most others.

        If the seed `splits` the samples among the ranks, two seeds would repeat and lose some.
        """
        self.is_given = given is not None
        self._fixed = None if given is None else checks.seed(given)
        self._found: int | None = None
        self._ranks = ranks
        self._splits = splits
        self._kind = f"{kind}, given {self.is_given}, shared {ranks.world_size != 1}"
        self._when_built = torch.initial_seed() if self._fixed is None else self._fixed

        run, last_seed = Seed._newest.get(self._kind, (0, self._when_built))
        if last_seed != self._when_built:
            run += 1
        Seed._newest[self._kind] = run, self._when_built
        self._run = _Exchange(self._kind, run)
        if given is None and ranks.world_size != 1 and has_store():
            with while_store_lasts():
                self._run.join(self._when_built)

    @property
    def value(self) -> int:
        if self._fixed is not None:
            return self._fixed
        if self._found is None:
            self._found = self._find()
        return self._found

    def fix(self, value: int) -> None:
        """Keep this seed from now on, which is that of a loaded state."""
        self._fixed = value

    def look_again(self) -> None:
        """Forget the seed that was found: torch may have been seeded or the ranks started since."""
        self._found = None

    def check_ranks_agree(self) -> None:
        """Refuse a given seed that differs from rank 0's, where that would lose samples."""
        ranks = self._ranks
        if not (self._splits and self.is_given and has_store()) or ranks.world_size or ranks.group:
            return
        with while_store_lasts():
            if not self._run.matches_rank_0(self.value):
                raise SettingsError(
                    f"Rank {dist.get_rank()} has seed={self.value}, and rank 0 has another, so "
                    "samples would be repeated and lost. Give all ranks the same seed, or none. "
                    "Each still gets its own samples and crops."
                )

    def _find(self) -> int:
        own = self._own_seed()
        if self._ranks.world_size == 1:
            return own
        _, size = self._ranks.resolve()
        if not has_store() or size > dist.get_world_size():
            is_alone = size == 1 and self._ranks.group is None
            return own if is_alone else 0  # Ranks that cannot talk need a constant.
        # If this rank was seeded after it built the loader, rank 0's offer may be out of date too.
        trusts_offer = own == self._when_built or dist.get_rank() == 0
        with while_store_lasts():
            return self._run.agree(own, size, trusts_offer)
        if self._splits:
            raise SettingsError(
                "Rank 0 has ended, so this rank cannot learn its seed. Call "
                "torch.distributed.barrier() at the end of the program, or pass seed=."
            )
        return own

    def _own_seed(self) -> int:
        """Torch's seed now, or the one at this loader's start if it was set for a later loader."""
        now = torch.initial_seed()
        _, newest = Seed._newest.get(self._kind, (0, _AT_IMPORT))  # A spawned process built none.
        return self._when_built if now == newest else now


class _Exchange(NamedTuple):
    """What the ranks tell each other about one run, for one kind of loader.

    They use the process group's store, since a collective would hang when only one of them looks at
    a batch. A run has these keys there:

        offer   rank 0's own seed
        built   how many ranks have reached the run
        seed    the seed of all ranks, which is the first that any of them proposed
    """

    kind: str
    number: int

    def join(self, own: int) -> None:
        """Count this rank in, once however often it calls. Rank 0 also offers its seed."""
        rank = dist.get_rank()
        if rank == 0:
            store().set(self._key("offer"), str(own))
        if store().add(self._key(f"built by {rank}"), 1) == 1:
            store().add(self._key("built"), 1)

    def agree(self, own: int, size: int, trusts_offer: bool) -> int:
        """The seed of all `size` ranks: rank 0's offer if possible, and otherwise `own`.

        A rank that was seeded alone counts runs that the others never reach. It must still agree
        with them, so such a run gets the seed of the last run that all have reached.
        """
        self.join(own)

        def is_ready() -> bool:
            has_offer = trusts_offer and self._get("offer") and self._is_shared(size)
            return bool(has_offer or self._get("seed"))

        if not _comes_true(is_ready):
            log.warning(
                "This rank waited %.0f s for the others, to agree on a seed. Seed torch and build "
                "each Dataset on all ranks, or pass seed=.",
                _PATIENCE_SECONDS,
            )
        runs = [_Exchange(self.kind, number) for number in range(self.number + 1)]
        shared = next(run for run in reversed(runs) if run._is_shared(size))
        offer = shared._get("offer") if trusts_offer or shared != self else ""
        seed = offer or str(own)
        for run in runs[shared.number :]:  # A seed that is there already wins, and is passed on.
            seed = store().compare_set(run._key("seed"), "", seed).decode()
        return int(seed)

    def matches_rank_0(self, given: int) -> bool:
        """Whether rank 0 gave this seed to a loader of this kind, or has yet to reach the run."""
        built, seen = self._key("built"), f"gpuaug/{self.kind}/{given}"
        if dist.get_rank() == 0:
            store().multi_set([seen, built], ["1", "1"])
            return True
        return not store().check([built]) or _comes_true(lambda: store().check([seen]))

    def _is_shared(self, size: int) -> bool:
        """Whether all ranks take this run's seed. They always reach the first run."""
        return not self.number or bool(self._get("seed")) or int(self._get("built") or 0) >= size

    def _get(self, name: str) -> str:
        """A key's value, or "" if it is not there. The store's own `get` would wait."""
        key = self._key(name)
        return store().get(key).decode() if store().check([key]) else ""

    def _key(self, name: str) -> str:
        return f"gpuaug/{self.kind}/{self.number}/{name}"


def _comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
