"""Which views get a blockwise mask, and how many patches each of those aims at."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import philox

_ONE = 1 << 32  # A probability of 1, in fixed point.


class Quota(NamedTuple):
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
    patches, views, (low, high), probability = quota
    turns = (philox.uniforms(seed, stream, positions, 1)[:, 0] * views).astype(np.int64)
    phase = int(philox.uniforms(seed, stream, range(1), 3)[0, 2] * _ONE)
    stride = round(probability * _ONE) * views
    earlier, rest = divmod(positions.start * stride + phase, _ONE)
    # The number of each sample's first mask, counted from the start of the run's first pair.
    dealt = earlier % 2 + (rest + stride * np.arange(len(positions) + 1)) // _ONE
    numbers = dealt[:-1] + (np.arange(views)[:, None] + turns) % views

    pairs = range(earlier // 2, earlier // 2 + int(numbers.max()) // 2 + 1)
    shares = philox.uniforms(seed, stream, pairs, 2)[numbers // 2, 1]
    ratios = low + (high - low) * np.where(numbers % 2, 1 - shares, shares)
    counts = np.where(numbers < dealt[1:], patches * ratios, 0).astype(np.int64)
    most = -(-len(positions) * stride // _ONE)
    return Goals(counts.ravel(), math.ceil(patches * (most * (low + high) / 2 + high - low)))


def by_batch(quota: Quota, seed: int, stream: int, positions: range) -> Goals:
    """As published: one ratio from each of as many equal intervals, shuffled over the batch."""
    patches, views, ratio, probability = quota
    rows = views * len(positions)
    masked = int(rows * probability)
    # In torch's float32, whose rounding decides the published bound.
    edges = torch.linspace(*ratio, masked + 1, dtype=torch.float32, device="cpu")
    ends = (patches * edges).double().numpy()
    keys, shares = philox.uniforms(seed, stream, positions, 2 * views).T.reshape(2, rows)
    counts = np.zeros(rows, np.int64)
    counts[keys.argsort(kind="stable")[:masked]] = ends[:-1] + np.diff(ends) * shares[:masked]
    return Goals(counts, int(np.floor(ends[1:]).sum()))
