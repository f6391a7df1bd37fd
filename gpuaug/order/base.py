"""What every order offers, and the settings from which one is built."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError

Numbers = NDArray[np.int64]


class Order(ABC):
    """A pure function from positions to sample numbers."""

    size: int  # The positions in a lap, which is one pass over the samples.

    @abstractmethod
    def samples(self, positions: Sequence[int]) -> list[int]: ...


Shuffle = bool | str | Callable[[int, int], Any]

# 96 lanes divide evenly among 2, 3, 4, 6, 8, 12, 16, 24, 32, 48 or 96 ranks.
LANES = 96
BUFFER = 256 * LANES


@dataclass(frozen=True)
class Shuffling:
    kind: Shuffle  # An order never gets True: its feed makes that definite.
    seed: int = 0
    buffer: int = BUFFER
    reshuffle: bool = True
    resample: bool = False
    samples_per_shard: int | None = None  # With `resample`, how many each drawn shard gives.
    repeats: int = 1  # Copies of each sample, as a Repeated asks for.
    # With "window", the sources that are read at random after all, by their places in a blend.
    global_parts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not callable(self.kind):
            checks.choice(
                "shuffle, unless a function,", self.kind, (True, False, "global", "window")
            )
            if not isinstance(self.kind, str):  # It may be 1, or numpy's True.
                checks.settle(self, kind=bool(self.kind))
        checks.settle(
            self,
            seed=checks.seed(self.seed),
            buffer=checks.integer("shuffle_buffer", self.buffer, 1, 2**62),
            reshuffle=checks.flag("reshuffle", self.reshuffle),
            resample=checks.flag("resample", self.resample),
        )
        if self.samples_per_shard is not None:
            if not self.resample:
                raise SettingsError("samples_per_shard is for resample=True.")
            each = checks.integer("samples_per_shard", self.samples_per_shard, 1, 2**31)
            checks.settle(self, samples_per_shard=each)
        if self.resample and (callable(self.kind) or not self.reshuffle):
            raise SettingsError(
                "resample=True has no laps, so it takes no shuffle function or reshuffle=False."
            )

    def thinned(self, density: float) -> "Shuffling":
        """Shrink the buffer to a selection's share of the samples, so windows reach as far."""
        return self if density == 1 else replace(self, buffer=max(round(self.buffer * density), 1))

    def permutation(self, lap: int, size: int) -> Numbers:
        """Call the user's shuffle function, and check that it gives a repeatable permutation."""
        assert callable(self.kind)
        found, again = (np.asarray(self.kind(lap * self.reshuffle, size)) for _ in range(2))
        valid = found.shape == (size,) and found.dtype.kind in "iu"
        if not (valid and np.array_equal(np.sort(found), np.arange(size))):
            raise SettingsError(
                f"The shuffle function must return each whole number from 0 to {size - 1:,} once, "
                f"not {found!r:.80}."
            )
        if not np.array_equal(found, again):
            raise SettingsError(
                "The shuffle function must give the same order on every call and rank, as "
                "numpy.random.default_rng(epoch).permutation(n) does."
            )
        return found.astype(np.int64)
