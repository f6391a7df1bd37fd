"""What `stats()` reports."""

from typing import NamedTuple

Stats = dict[str, float]

_NAMES = (
    "batches",
    "samples",
    "skipped",
    "seek_decodes",
    "ordinary_decodes",
    "cache_hits",
    "device_decodes",
    "device_batches",
    "handed_back",
    "damaged_shards",
    "read_seconds",
    "decode_seconds",
    "copy_seconds",
    "wait_seconds",
)


class Seconds(NamedTuple):
    """How long a thread took over some rows."""

    read: float = 0.0
    decode: float = 0.0
    copy: float = 0.0  # In the backend: staging for the device, or resizing on the CPU.


def zeros() -> Stats:
    return dict.fromkeys(_NAMES, 0)


def add(totals: Stats, amounts: Stats) -> None:
    for name, amount in amounts.items():
        totals[name] = totals.get(name, 0) + amount
