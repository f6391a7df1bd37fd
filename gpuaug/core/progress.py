"""Progress bars: on a terminal only, and only once the work has proved long."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm's monitor is a thread that outlives the bar.


def progress(items: Iterable[T], title: str, unit: str, total: int | None = None) -> Iterator[T]:
    # disable=None hides the bar unless stderr is a terminal.
    yield from _Bar(items, desc=title, total=total, unit=unit, leave=False, delay=0.5, disable=None)
