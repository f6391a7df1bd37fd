"""Divides the samples by the shares of --split."""

import argparse
import math
import re

import numpy as np

from gpuaug.cli.pack.base import Input
from gpuaug.core.errors import SettingsError
from gpuaug.order.base import Numbers

_SPLIT = re.compile(r"\s*([A-Za-z][\w-]*)\s*=\s*(\d+\.?\d*|\.\d+)\s*", re.ASCII)


def parse(text: str) -> dict[str, float]:
    found = [_SPLIT.fullmatch(part) for part in text.split(",")]
    shares = {match[1]: float(match[2]) for match in found if match}
    if len(shares) < len(found) or not all(shares.values()):
        problem = "must give each name once, with a share above 0, as train=0.9,val=0.1"
        raise argparse.ArgumentTypeError(f"{problem}, not {text!r}")
    if not math.isclose(total := sum(shares.values()), 1):
        raise argparse.ArgumentTypeError(f"the shares must add up to 1, not {total:g}")
    return shares


def deal(source: Input, numbers: Numbers, shares: dict[str, float]) -> dict[str, Numbers]:
    """Each split's samples, in the order given. Every class is divided by the same shares."""
    ends = np.rint(np.cumsum([0, *shares.values()]) * len(numbers)).astype(np.int64)
    sizes = np.diff(ends).tolist()
    if 0 in sizes:
        name = list(shares)[sizes.index(0)]
        raise SettingsError(f"{source}: {len(numbers):,} images leave none for {name}.")
    # The splits take evenly spaced turns, along the samples sorted by class.
    times = np.concatenate([(np.arange(size) + 0.5) / size for size in sizes])
    turns = np.repeat(range(len(sizes)), sizes)[times.argsort(kind="stable")]
    labels = source.labels()[numbers]
    owners = np.empty_like(turns)
    owners[np.argsort(labels, kind="stable")] = turns
    return {name: numbers[owners == i] for i, name in enumerate(shares)}
