"""A loader's seed: the one that it was given, or else torch's, on which all ranks agree.

Ranks agree through the process group's store, since a collective would hang when only one of them
looks at a batch. Each counts the loaders that it builds, and the n-th of all ranks share a seed.
Rank 0 offers its own, and the first proposal that reaches the store holds for all.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar

import torch
import torch.distributed as dist

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.order.ranks import Ranks

_PATIENCE_SECONDS = 15.0  # With ranks that are late, or that do not build this loader at all.
_POLL_SECONDS = 0.02

log = logging.getLogger("gpuaug")


class Seed:
    """Torch's is read at the first use, so `torch.manual_seed` may follow the constructor."""

    # By their kind: this process's loaders, and torch's seed when it built the last.
    _built: ClassVar[Counter[str]] = Counter()
    _newest: ClassVar[dict[str, int]] = {}

    def __init__(self, given: int | None, ranks: Ranks, kind: str) -> None:
        """`kind` is the same on all ranks, and tells this loader from most others."""
        self.is_given = given is not None
        self._fixed = None if given is None else checks.seed(given)
        self._found: int | None = None
        self._ranks = ranks
        self._kind = f"{kind}, seeded" if self.is_given else kind
        self._is_announced = False
        self._turn = Seed._built[self._kind]
        if ranks.world_size != 1:
            Seed._built[self._kind] += 1
        if given is None:
            self._at_start = Seed._newest[kind] = torch.initial_seed()
            if ranks.world_size != 1 and _has_store():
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
        """Refuse a given seed that rank 0 gave to no such loader, once it has built as many."""
        ranks = self._ranks
        if not (self.is_given and _has_store()) or ranks.world_size or ranks.group:
            return
        built, seen = self._key("built", self._turn), f"gpuaug/{self._kind}/{self._fixed}"
        if dist.get_rank() == 0:
            _store().multi_set([seen, built], ["1", "1"])
        elif _store().check([built]) and not _comes_true(lambda: _store().check([seen])):
            raise SettingsError(
                f"Rank {dist.get_rank()} has seed={self._fixed}, and rank 0 has another, so "
                "samples would be repeated and lost. Give all ranks the same seed, or none. Each "
                "still gets its own samples and crops."
            )

    def _find(self) -> int:
        own = torch.initial_seed()
        if own == Seed._newest.get(self._kind, own):  # It was set for this loader, or a later one.
            own = self._at_start
        if self._ranks.world_size == 1:
            return own
        _, size = self._ranks.resolve()
        if _has_store() and size <= dist.get_world_size():
            return self._agree(own, size)
        return own if size == 1 and self._ranks.group is None else 0

    def _announce(self, own: int) -> None:
        if dist.get_rank() == 0:
            _store().set(self._key("offer", self._turn), str(own))
        if not self._is_announced:
            self._is_announced = True
            _store().add(self._key("built", self._turn), 1)

    def _agree(self, own: int, size: int) -> int:
        """`size` ranks load data. A loader that fewer have built gets the last seed of them all.

        A rank that builds a loader alone counts ahead from then on, and must still agree.
        """
        self._announce(own)
        turn = self._turn
        # If this rank was seeded after it built the loader, rank 0's offer may be out of date too.
        takes_offer = own == self._at_start or dist.get_rank() == 0

        def is_ready() -> bool:
            offer = self._get("offer", turn)
            is_shared = self._is_common(turn, size) or offer == self._get("offer", turn - 1)
            return bool(self._get("seed", turn) or (takes_offer and offer and is_shared))

        if not _comes_true(is_ready):
            log.warning(
                "This rank waited %.0f s for the others, to agree on a seed. Build each Dataset on "
                "all ranks, or pass seed=.",
                _PATIENCE_SECONDS,
            )
        common = next(n for n in range(turn, -1, -1) if self._is_common(n, size))
        proposal = self._get("offer", common) or str(own)
        for each in common, turn:
            proposal = _store().compare_set(self._key("seed", each), "", proposal).decode()
        return int(proposal)

    def _is_common(self, turn: int, size: int) -> bool:
        return (
            not turn or bool(self._get("seed", turn)) or int(self._get("built", turn) or 0) >= size
        )

    def _get(self, what: str, turn: int) -> str:
        """Empty if it is not there. The store's own `get` would wait."""
        key = self._key(what, turn)
        return _store().get(key).decode() if _store().check([key]) else ""

    def _key(self, what: str, turn: int) -> str:
        return f"gpuaug/{self._kind}/{turn}/{what}"


def _has_store() -> bool:
    started = dist.is_available() and dist.is_initialized()
    return started and dist.get_world_size() > 1 and dist.get_backend() not in ("mpi", "fake")


def _store() -> Any:
    return dist.distributed_c10d._get_default_store()


def _comes_true(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
