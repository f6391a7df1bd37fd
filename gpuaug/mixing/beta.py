"""Draws from the symmetric beta distribution, as a pure function of position."""

import math

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import philox
from gpuaug.core.native.decorators import helper, native_with_gil

# A gamma number takes one draw for each try. These two ranges lie beyond all other draws.
_FIRST_GAMMA = 1 << 16
_SECOND_GAMMA = 2 << 16


def betas(key: philox.RandomKey, alphas: NDArray[np.float64]) -> NDArray[np.float64]:
    """One from Beta(alpha, alpha) for each row."""
    stream = philox.stream(key.epoch, philox.Purpose.MIXING)
    return _betas(np.uint64(key.seed), stream, key.first, alphas)


@native_with_gil
def _betas(
    seed: np.uint64, stream: int, first: int, alphas: NDArray[np.float64]
) -> NDArray[np.float64]:
    found = np.empty(len(alphas))
    for row in range(len(alphas)):
        one = _log_gamma(seed, stream, first + row, _FIRST_GAMMA, alphas[row])
        other = _log_gamma(seed, stream, first + row, _SECOND_GAMMA, alphas[row])
        found[row] = 1 / (1 + math.exp(other - one))
    return found


@helper
def _log_gamma(seed: np.uint64, stream: int, position: int, draw: int, shape: float) -> float:
    """The logarithm of a gamma number, which for a small `shape` may itself underflow.

    Marsaglia and Tsang's method gives one of `shape` + 1, and a uniform's power brings that down.
    """
    centre = shape + 2 / 3
    while True:
        radius, angle, height, lowering = philox.words(seed, stream, position, draw)
        normal = math.sqrt(-2 * math.log(_share(radius))) * math.cos(2 * math.pi * _share(angle))
        cube = (1 + normal / math.sqrt(9 * centre)) ** 3
        if cube > 0:
            bound = normal**2 / 2 + centre * (1 - cube + math.log(cube))
            if math.log(_share(height)) < bound:
                return math.log(centre * cube) + math.log(_share(lowering)) / shape
        draw += 1


@helper
def _share(word: int) -> float:
    """Strictly between 0 and 1."""
    return (word + 0.5) / 2.0**32
