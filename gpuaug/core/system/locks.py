"""File locks, by which processes that share a cache share work with no collective call."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.system import sharing

_POLL_SECONDS = 0.05

_turns: set[BinaryIO] = set()  # The lock files that `turn` has open.


@contextmanager
def turn(path: Path, patience: float) -> Iterator[bool]:
    """Wait for a lock, and hold it. Yields False if another still has it after `patience` seconds.

    It only saves work: what it guards is written atomically. A killed holder's lock goes with it.
    """
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(path, "ab", buffering=0, opener=sharing.opener))
            _turns.add(file)
            stack.callback(_turns.discard, file)
            stack.callback(release, file)
            taken = _take(file, patience)
        except OSError:  # Some network file systems have no locks.
            taken = True
        yield taken


@contextmanager
def holding(file: BinaryIO) -> Iterator[None]:
    """Lock an open file for a moment's work, where the file system has locks."""
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        release(file)


def lock(descriptor: int, how: int) -> bool:
    """As `flock`. False if it may not wait, and another has the lock."""
    try:
        fcntl.flock(descriptor, how)
    except BlockingIOError:
        return False
    except OSError:  # Some network file systems have no locks.
        pass
    return True


def release(file: BinaryIO) -> None:
    """Closing is not enough: a forked child, such as a DataLoader's worker, would keep the lock."""
    if not file.closed:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def _take(file: BinaryIO, patience: float) -> bool:
    deadline = time.monotonic() + patience
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)


def _close_inherited() -> None:
    """A forked child's copies would keep its parent's locks, should the parent be killed."""
    while _turns:
        _turns.pop().close()


os.register_at_fork(after_in_child=_close_inherited)
