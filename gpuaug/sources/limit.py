"""Keeps a source from reading more than `max_member_bytes` into memory at once."""

import copy
import stat
from pathlib import Path

from gpuaug.core.errors import Fault
from gpuaug.sources.base import Source

MAX_MEMBER_BYTES = 256 << 20


class Limited(Source):
    """A source that the caller makes, and which learns its limit from each Dataset."""

    _limit = MAX_MEMBER_BYTES

    def limited_to(self, limit: int) -> "Limited":
        """This source with that limit. It is a copy, since other Datasets may have it too."""
        if limit == self._limit:
            return self
        other = copy.copy(self)
        other._limit = limit
        return other


def read_file(path: Path, limit: int) -> bytes:
    """A file's bytes, or a Fault that continues a sentence about the file."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # Reading a pipe or a device may never end.
            raise Fault("is not a regular file")
        check_size("a size", status.st_size, limit)
        return path.read_bytes()
    except OSError as error:
        raise Fault(f"cannot be read ({error.strerror})") from error


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        problem = f"has {what} of {size:,} bytes, over the limit of {limit:,}"
        raise Fault(problem, "Raise max_member_bytes")
