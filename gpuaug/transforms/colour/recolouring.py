"""Flattens colour steps into a row of slots, and draws what each sample does in each slot."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks, philox
from gpuaug.core.errors import SettingsError
from gpuaug.transforms.colour.steps import (
    ColorJitter,
    ColourStep,
    GaussianBlur,
    RandomApply,
    RandomGrayscale,
    RandomSolarize,
)

_ORDERS = 24  # Of four operations. The orders of fewer divide it.
_VIEW_SHIFT = 48  # A view's number goes above this many bits of the position.
# In levels. A flat area exactly at the threshold is inverted whole, whatever float32 made of it.
_THRESHOLD_SLACK = 1e-3


class Operation(IntEnum):
    """One bit each, so that a set of them is an integer. kernels/colour.py has the same values."""

    NONE = 0
    BRIGHTNESS = 1  # The amount is a factor.
    SATURATION = 2  # A factor. 0 makes grey.
    HUE = 4  # Turns.
    SOLARIZE = 8  # The threshold, in levels.
    CONTRAST = 16  # A factor.
    BLUR = 32  # Sigma, in pixels.


class Slot(NamedTuple):
    """What is known before drawing. Contrast and blur never share a slot with other operations."""

    operations: int  # The set that it may hold.
    down: int = 0  # A blur's radii.
    across: int = 0


class _Rule(NamedTuple):
    """How one slot is drawn. Random numbers are named by their column."""

    slot: Slot
    choices: Sequence[Operation]  # The operation under each of the equally likely orders.
    ranges: dict[Operation, Any]  # (min, max) of each operation's amount.
    gates: tuple[int, ...]  # The numbers that must all fall below their chance.
    order: int
    amount: int


class Recolouring:
    """A list of colour steps as the backends run it. It is false if it can change nothing.

    A sample's parameters are an (operation, amount) pair for each of `slots`, applied in turn.
    """

    def __init__(self, steps: Sequence[ColourStep]) -> None:
        self.steps = tuple(steps)
        self._chances: list[float] = []
        self._rules: list[_Rule] = []
        for step in self.steps:
            self._add(step, ())
        self.slots = tuple(rule.slot for rule in self._rules)

        count = len(self.slots)
        self._orders = np.array([rule.order for rule in self._rules], np.intp)
        self._amounts = np.array([rule.amount for rule in self._rules], np.intp)
        self._gates = np.zeros((len(self._chances), count), bool)
        self._outcomes = np.zeros((count, _ORDERS, 3))  # Operation, least amount, span.
        for index, rule in enumerate(self._rules):
            self._gates[list(rule.gates), index] = True
            for order in range(_ORDERS):
                operation = rule.choices[order % len(rule.choices)]
                low, high = rule.ranges.get(operation, (0, 0))
                self._outcomes[index, order] = operation, low, high - low

    def __bool__(self) -> bool:
        return bool(self.slots)

    @property
    def width(self) -> int:
        """Parameters per sample."""
        return 2 * len(self.slots)

    def check_size(self, height: int, width: int) -> None:
        """Refuse images that are too small to reflect for a blur."""
        for _, down, across in self.slots:
            if down >= height or across >= width:
                raise SettingsError(
                    f"GaussianBlur with kernel_size {(2 * across + 1, 2 * down + 1)} reflects more "
                    f"than an image {width} wide and {height} high has. Use a kernel_size of at "
                    f"most {(2 * width - 1, 2 * height - 1)}, or a larger image."
                )

    def draw(self, seed: int, epoch: int, positions: range, view: int) -> NDArray[np.float32]:
        """[len(positions), width]. Each view's draws are independent of the others'."""
        stream = philox.stream(epoch, philox.Purpose.COLOUR)
        first = positions.start + (view << _VIEW_SHIFT)
        count, slots = len(positions), len(self.slots)
        random = philox.uniforms(seed, stream, range(first, first + count), len(self._chances))
        orders = (random[:, self._orders] * _ORDERS).astype(np.intp) + np.arange(slots) * _ORDERS
        outcomes = self._outcomes.reshape(-1, 3).take(orders, axis=0)
        shut = (random >= self._chances) @ self._gates
        rows = np.empty((count, slots, 2), np.float32)
        rows[..., 0] = outcomes[..., 0] * ~shut
        rows[..., 1] = outcomes[..., 1] + outcomes[..., 2] * random[:, self._amounts]
        return rows.reshape(count, self.width)

    def _column(self, chance: float = 1.0) -> int:
        """Reserve a random number."""
        self._chances.append(chance)
        return len(self._chances) - 1

    def _add(self, step: ColourStep, gates: tuple[int, ...]) -> None:
        if isinstance(step, RandomApply | RandomGrayscale | RandomSolarize):
            if step.p == 0:
                return
            gates = (*gates, self._column(step.p))
        if isinstance(step, RandomApply):
            for inner in step.transforms:
                self._add(inner, gates)
        elif isinstance(step, RandomGrayscale):
            self._add_shuffled({Operation.SATURATION: (0, 0)}, gates)
        elif isinstance(step, RandomSolarize):
            self._add_shuffled({Operation.SOLARIZE: (step.level - _THRESHOLD_SLACK,) * 2}, gates)
        elif isinstance(step, GaussianBlur):
            across, down = (side // 2 for side in checks.items(step.kernel_size))
            if across or down:
                self._add_shuffled({Operation.BLUR: step.sigma}, gates, down, across)
        elif isinstance(step, ColorJitter):
            ranges = {
                Operation.BRIGHTNESS: step.brightness,
                Operation.CONTRAST: step.contrast,
                Operation.SATURATION: step.saturation,
                Operation.HUE: step.hue,
            }
            self._add_shuffled({key: ends for key, ends in ranges.items() if ends}, gates)
        else:
            raise SettingsError(f"{type(step).__name__} is not one of gpuaug's colour steps.")

    def _add_shuffled(
        self, ranges: dict[Operation, Any], gates: tuple[int, ...], down: int = 0, across: int = 0
    ) -> None:
        """Slots that hold each operation of `ranges` once, in a random order."""
        order = self._column()
        for choices in zip(*map(_lay_out, permutations(ranges)), strict=True):
            slot = Slot(sum(set(choices)), down, across)
            self._rules.append(_Rule(slot, choices, ranges, gates, order, self._column()))


def _lay_out(order: tuple[Operation, ...]) -> tuple[Operation, ...]:
    """Pad so that contrast is always in the middle slot, where a GPU stops for the image's mean."""
    if Operation.CONTRAST not in order:
        return order
    before = order.index(Operation.CONTRAST)
    after = len(order) - 1 - before
    return (Operation.NONE,) * after + order + (Operation.NONE,) * before
