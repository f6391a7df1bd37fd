"""Checks that settings run on their arguments. Each returns the value in its plain form."""

import math
import re
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

from gpuaug.core.errors import SettingsError

T = TypeVar("T")

_BYTES = re.compile(r"(?P<number>\d+\.?\d*) *(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?")
_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}

# The limits that several stages share. docs/reference/limits.md lists the main ones.
MAX_ROWS = 2**20  # Of one rank's batch.
MAX_BATCH_BYTES = 64 << 30
# Orders multiply a position by the shuffle's lanes, and the product must fit in an int64.
MAX_POSITION = 2**53


def shown(value: Any) -> str:
    """A repr for messages."""
    try:
        text = repr(value)
    except (ValueError, RecursionError):  # Python prints no number of thousands of digits.
        return "a value too large to show"
    return text if len(text) <= 200 else f"{text[:200]}..."


def is_finite(value: Any) -> bool:
    """Whether the value is a number that a float can hold."""
    try:
        return isinstance(value, Real) and math.isfinite(value)
    except OverflowError:
        return False


def integer(name: str, value: Any, low: int = 1, high: int | None = None) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < low or (high is not None and value > high):
        allowed = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise SettingsError(f"{name} must be a whole number {allowed}, not {shown(value)}.")
    return int(value)


def byte_count(name: str, value: Any) -> int:
    """A count of bytes, from a number or from a text such as "8 GB" or "512MiB". None is 0."""
    if value is None:
        return 0
    count: Any = _parse_bytes(value) if isinstance(value, str) else value
    is_number = isinstance(count, int | float | Integral) and not isinstance(count, bool)
    if not is_number or not (count == 0 or 1 <= count < 2**62):
        wanted = 'a number of bytes, or like "8 GB"'
        raise SettingsError(f"{name} must be {wanted}, not {shown(value)}.")
    return int(count)


def _parse_bytes(text: str) -> float | None:
    match = _BYTES.fullmatch(text.strip().lower())
    if match is None:
        return None
    base = 1024 if match["binary"] else 1000
    unit: int = base ** _POWERS[match["prefix"]]
    return float(match["number"]) * unit


def seed(value: Any) -> int:
    return integer("seed", value, 0, 2**64 - 1)


def flag(name: str, value: Any) -> bool:
    return bool(choice(name, value, (True, False)))


def function(name: str, value: Any) -> None:
    if not callable(value):
        raise SettingsError(f"{name} must be a function, not {shown(value)}.")


def choice(name: str, value: T, allowed: Collection[Any]) -> T:
    if value not in list(allowed):
        listed = ", ".join(map(repr, allowed))
        raise SettingsError(f"{name} must be one of {listed}, not {shown(value)}.")
    return value


def size(name: str, value: Any) -> tuple[int, int]:
    """(height, width), from that or from the side of a square."""
    sides = items(value)
    if len(sides) not in (1, 2):
        raise SettingsError(f"{name} must be a number or (height, width), not {shown(value)}.")
    return integer(name, sides[0]), integer(name, sides[-1])


def numbers(name: str, value: Any) -> tuple[float, ...]:
    found = [_plain(item) for item in items(value)]
    if not all(map(is_finite, found)):
        raise SettingsError(f"{name} must hold finite numbers, not {shown(value)}.")
    return tuple(map(float, found))


def probability(value: Any) -> float:
    found = numbers("p", value)
    if len(found) != 1 or not 0 <= found[0] <= 1:
        raise SettingsError(f"p must be a probability from 0 to 1, not {shown(value)}.")
    return found[0]


def interval(name: str, value: Any, high: float = math.inf) -> tuple[float, float]:
    ends = numbers(name, value)
    if len(ends) != 2 or not 0 < ends[0] <= ends[1] <= high:
        limit = "" if high == math.inf else f" <= {high:g}"
        wanted = f"(min, max), 0 < min <= max{limit}"
        raise SettingsError(f"{name} must be {wanted}, not {shown(value)}.")
    return ends[0], ends[1]


def items(value: Any) -> list[Any]:
    """The items of a sequence, array or tensor. Anything else is one item."""
    value = _plain(value)
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


def _plain(value: Any) -> Any:
    """Python's own numbers and lists, in place of numpy's or torch's."""
    return value.tolist() if hasattr(value, "tolist") else value


def settle(settings: object, **values: Any) -> None:
    """Store checked values on a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(settings, name, value)


def colour(name: str, value: Any) -> tuple[int, ...]:
    """(r, g, b), from that or from one grey level. None is black."""
    levels = numbers(name, 0 if value is None else value)
    if len(levels) not in (1, 3) or not all(0 <= level <= 255 for level in levels):
        raise SettingsError(
            f"{name} must be a level from 0 to 255, or (r, g, b) of such, not {shown(value)}."
        )
    return tuple(int(level) for level in levels) * (3 // len(levels))


def filter_name(interpolation: Any) -> Any:
    """A filter's name, also from torchvision's InterpolationMode or Pillow's Resampling."""
    given = getattr(interpolation, "value", interpolation)
    pillows = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
    return pillows.get(given, given) if isinstance(given, int) else given


def check_batch_bytes(what: str, count: int, limit: int = MAX_BATCH_BYTES) -> None:
    if count > limit:
        raise SettingsError(
            f"{what} would take {count >> 20:,} MiB, and the limit is {limit >> 20:,} MiB. Lower "
            "batch_size, or the size of each row."
        )
