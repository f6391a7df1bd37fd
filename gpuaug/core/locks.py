"""Lets the processes that share a cache share the scanning, with no collective call to hang in."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_POLL_SECONDS = 0.05


@contextmanager
def turn(path: Path, patience: float) -> Iterator[bool]:
    """Yields false if another still holds the lock after `patience` seconds.

    It only saves work: what it guards is written atomically. A killed holder's lock goes with it.
    """
    deadline, mine = time.monotonic() + patience, True
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("ab"))
            while not (mine := _take(file.fileno())) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            stack.callback(release, file)
        except OSError:  # Some network file systems have no locks.
            mine = True
        yield mine


@contextmanager
def holding(file: BinaryIO) -> Iterator[None]:
    """Lock an open file for a moment's work, where the file system has locks."""
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        release(file)


def release(file: BinaryIO) -> None:
    """Closing is not enough: a forked child, such as a DataLoader's worker, would keep the lock."""
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_UN)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
