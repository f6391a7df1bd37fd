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

    The lock only saves work, since what it guards is written atomically. It dies with its holder.
    """
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(path, "ab", buffering=0, opener=sharing.opener))
            _turns.add(file)
            stack.callback(_turns.discard, file)
            stack.callback(release, file)
            taken = _take(file, patience)
        except OSError:  # The lock file cannot be written, or its folder has been deleted.
            taken = True
        yield taken


@contextmanager
def holding(file: BinaryIO) -> Iterator[None]:
    """Lock an open file for a moment's work, where the file system has locks."""
    lock(file.fileno(), fcntl.LOCK_EX)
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
    """Unlock a file. If it were only closed, a forked child would keep the lock."""
    if not file.closed:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def _take(file: BinaryIO, patience: float) -> bool:
    deadline = time.monotonic() + patience
    while not lock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB):
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _close_inherited() -> None:
    """Close a forked child's lock files, which would keep the locks of a killed parent."""
    while _turns:
        _turns.pop().close()


os.register_at_fork(after_in_child=_close_inherited)
