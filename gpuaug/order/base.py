"""What every order offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


class Order(ABC):
    """A pure function from positions to sample numbers."""

    size: int  # The positions in a lap, which is one pass over the samples.

    @abstractmethod
    def samples(self, positions: Sequence[int]) -> list[int]: ...
