"""Which views get a blockwise mask, and how many patches each of those aims at."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import philox

_ONE = 1 << 32  # One mask, in fixed point.

# The draws of `by_position`. They are keyed by a position, by a pair's number, and by 0.
_VIEW_DRAW = 0
_RATIO_DRAW = 1
_PHASE_DRAW = 2


class Quota(NamedTuple):
    """The settings that the goals depend on."""

    patches: int
    views: int
    ratio: tuple[float, float]
    probability: float


class Goals(NamedTuple):
    counts: NDArray[np.int64]  # [views * B], view-major
    upperbound: int  # Of their sum. It depends on B and the quota alone.


def by_position(quota: Quota, seed: int, stream: int, positions: range) -> Goals:
    """Goals that depend on the position alone, and yet balance within any run of positions.

    Masks are dealt out at even intervals along the epoch, each to a random view of its sample.
    Masks 2k and 2k + 1 have opposite ratios, so only the two at the ends of a run can be unpaired.
    """
    low, high = quota.ratio
    views = quota.views
    # The positions before p have (p * rate + phase) // _ONE masks in all.
    rate = round(quota.probability * _ONE) * views
    phase = int(_uniforms(seed, stream, range(1), _PHASE_DRAW)[0] * _ONE)
    earlier_masks, fraction = divmod(positions.start * rate + phase, _ONE)
    # Masks are numbered from the start of the first pair here. Sample i has those from
    # bounds[i] up to bounds[i + 1].
    first_pair, first_mask = divmod(earlier_masks, 2)
    bounds = first_mask + (fraction + rate * np.arange(len(positions) + 1)) // _ONE

    # A sample's views take its masks in turn, from a random view on, until there are none left.
    rotation = (_uniforms(seed, stream, positions, _VIEW_DRAW) * views).astype(np.int64)
    numbers = bounds[:-1] + (np.arange(views)[:, None] + rotation) % views  # [views, B]
    is_masked = numbers < bounds[1:]

    pair, is_second = np.divmod(numbers, 2)
    pairs = range(first_pair, first_pair + int(pair.max()) + 1)
    shares = _uniforms(seed, stream, pairs, _RATIO_DRAW)[pair]
    ratios = low + (high - low) * np.where(is_second, 1 - shares, shares)
    counts = np.where(is_masked, quota.patches * ratios, 0).astype(np.int64)

    # A pair has the mean ratio. Each of two unpaired masks may exceed that by half the range.
    most_masks = (len(positions) * rate + _ONE - 1) // _ONE
    upperbound = math.ceil(quota.patches * (most_masks * (low + high) / 2 + high - low))
    return Goals(counts.ravel(), upperbound)


def by_batch(quota: Quota, seed: int, stream: int, positions: range) -> Goals:
    """As published: one ratio from each of as many equal intervals, shuffled over the batch."""
    low, high = quota.ratio
    rows = quota.views * len(positions)
    masked = int(rows * quota.probability)
    # In torch's float32, whose rounding decides the published bound.
    ratios = torch.linspace(low, high, masked + 1, dtype=torch.float32, device="cpu")
    edges = (quota.patches * ratios).double().numpy()
    # Two numbers for each row: one shuffles the rows, and one picks from an interval.
    keys, shares = philox.uniforms(seed, stream, positions, 2 * quota.views).T.reshape(2, rows)
    masked_rows = keys.argsort(kind="stable")[:masked]
    counts = np.zeros(rows, np.int64)
    counts[masked_rows] = edges[:-1] + np.diff(edges) * shares[:masked]
    return Goals(counts, upperbound=int(np.floor(edges[1:]).sum()))


def _uniforms(seed: int, stream: int, keys: range, draw: int) -> NDArray[np.float64]:
    """That one draw for each key."""
    return philox.uniforms(seed, stream, keys, draw + 1)[:, draw]
