"""Keeps a source from reading more than `max_member_bytes` into memory at once."""

import copy

from gpuaug.core.errors import Fault
from gpuaug.sources.base import Source

MAX_MEMBER_BYTES = 256 << 20


class Limited(Source):
    """A source that the caller makes, and which learns its limit from each Dataset."""

    _limit = MAX_MEMBER_BYTES


def limited(source: Source, limit: int) -> Source:
    if isinstance(source, Limited) and limit != source._limit:
        source = copy.copy(source)  # Other Datasets may have it too.
        source._limit = limit
    return source


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        problem = f"has {what} of {size:,} bytes, over the limit of {limit:,}"
        raise Fault(problem, "Raise max_member_bytes")
