"""What all policies do once a sample has picked its operations."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.values.step import WARP_COLUMNS, Operation
from gpuaug.transforms.colour.base import Drawn, PixelStep, Sides, Substep, Uniforms, sides_of
from gpuaug.transforms.retouch.warp import TAPS_OF, WARP, Reals, backward_matrices, warps_of

MAX_LAYERS = 32  # Each costs a GPU two launches. Published recipes have up to 4.
_DRAWS = 6  # For each layer: the pick, the chance, the sign, the filter, and two for the strength.


class Strength(NamedTuple):
    """How strongly some samples undergo one effect."""

    share: Reals  # Of the policy's full strength.
    signed: Reals  # The same, negated for half of the samples.
    height: Any  # One number, or one for each of the samples.
    width: Any


class Effect(NamedTuple):
    operation: Operation | None
    # Its amount, or for a warp, its [samples, 2, 3] matrices.
    amount: Callable[[Strength], Any] = lambda strength: 0


class Candidate(NamedTuple):
    """One thing that a layer may pick."""

    effect: str
    chance: float = 1.0  # That it is applied once it is picked.
    magnitude: float = 0.0  # In the policy's own units.


class Policy(PixelStep):
    """In each of some layers, a sample picks one of the candidates."""

    interpolation: Any  # Of the warps: a name, or "random" for bilinear or bicubic.
    fill: Any

    @property
    @abstractmethod
    def _layers(self) -> int: ...

    @property
    @abstractmethod
    def _effects(self) -> Mapping[str, Effect]: ...

    @property
    @abstractmethod
    def _candidates(self) -> Sequence[Candidate]: ...

    def _pick(self, random: Uniforms) -> NDArray[np.intp]:
        """Places in `_candidates` as [samples, layers], from one random number each."""
        return (random * len(self._candidates)).astype(np.intp)

    @abstractmethod
    def _shares(self, magnitudes: Reals, random: Uniforms) -> Reals:
        """The picked magnitudes as shares of the full strength. Each has two random numbers."""

    @property
    def _operations(self) -> Substep:
        effects = self._effects
        used = (effects[candidate.effect].operation for candidate in self._candidates)
        return tuple(dict.fromkeys(operation for operation in used if operation))

    @property
    def substeps(self) -> Sequence[Substep]:
        return [self._operations] * self._layers

    @property
    def draws(self) -> int:
        return _DRAWS * self._layers

    @property
    def is_symmetric(self) -> bool:
        return WARP not in self._operations  # A shear is about the top left corner.

    def draw(self, random: Uniforms, size: Sides) -> Drawn:
        shape = len(random), self._layers
        random = random.reshape(-1, _DRAWS)
        effects, chances, magnitudes = zip(*self._candidates, strict=True)
        names = list(dict.fromkeys(effects))
        picked = self._pick(random[:, 0].reshape(shape)).ravel()
        named = np.array([names.index(effect) for effect in effects])[picked]
        named[random[:, 1] >= np.array(chances)[picked]] = -1
        shares = self._shares(np.array(magnitudes, float)[picked], random[:, 4:])
        signed = np.where(random[:, 2] < 0.5, -shares, shares)

        operations = self._operations
        by_name = self._effects
        chosen = np.zeros(len(random), np.intp)
        amounts = np.zeros(len(random))
        matrices = np.zeros((len(random), 2, 3))
        for number, name in enumerate(names):
            operation, amount = by_name[name]
            own = np.flatnonzero(named == number)
            if operation and len(own):
                chosen[own] = 1 + operations.index(operation)
                target = matrices if operation.warps else amounts
                sides = sides_of(size, own // self._layers)
                target[own] = amount(Strength(shares[own], signed[own], *sides))

        taps = TAPS_OF.get(self.interpolation) or np.where(random[:, 3] < 0.5, 2, 4)
        warps = warps_of(matrices, taps, self.fill).reshape(*shape, WARP_COLUMNS)
        return Drawn(chosen.reshape(shape), amounts.reshape(shape), warps)


def turned(degrees: Reals, strength: Strength) -> Reals:
    """The matrices that turn an image anticlockwise about its middle."""
    return backward_matrices(centre=(strength.width / 2, strength.height / 2), angle=-degrees)


def sheared_x(slope: Reals) -> Reals:
    return _identity_with(slope, row=0, column=1)


def sheared_y(slope: Reals) -> Reals:
    return _identity_with(slope, row=1, column=0)


def shifted_x(pixels: Reals) -> Reals:
    return _identity_with(pixels, row=0, column=2)


def shifted_y(pixels: Reals) -> Reals:
    return _identity_with(pixels, row=1, column=2)


def _identity_with(values: Reals, row: int, column: int) -> Reals:
    matrices = np.zeros((len(values), 2, 3))
    matrices[:, 0, 0] = matrices[:, 1, 1] = 1
    matrices[:, row, column] = values
    return matrices
