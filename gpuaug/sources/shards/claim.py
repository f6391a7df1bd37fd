"""What an epoch has been told of a shard, which the shard must match when it is opened."""

import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpuaug.core.errors import Error
from gpuaug.sources.shards.index import Index, Summary
from gpuaug.sources.shards.manifest import Manifest
from gpuaug.sources.shards.sidecars import SidecarCount

log = logging.getLogger("gpuaug")


class Claim(NamedTuple):
    samples: int
    digest: str | None  # None if only the count is known.
    sidecar: str = ""  # The file that such a count is from.
    manifest: Manifest | None = None
    row: int = 0  # In the manifest.

    def check(self, shard: str, index: Index, from_dali: Callable[[], Index | None]) -> None:
        """Never raises a DataError, which could be skipped: the samples' numbers do not hold.

        They do hold if a manifest, or the index that `from_dali` gives, is wrong only in sizes.
        """
        found = index.summary
        if self.digest is None and (found.count != self.samples or found.fault):
            damage = f" and {found.problem}" if found.fault else ""
            raise Error(
                f"{shard}: the shard has {found.count:,} samples{damage}, but {self.sidecar} says "
                f"{self.samples:,}. Correct or delete that file, or run gpuaug index."
            )
        hides_fault = self.manifest and found.fault and not self.manifest.faults[self.row]
        if self.digest in (None, found.digest) and not hides_fault:
            return
        if self.manifest:
            believed = self.manifest.stored(self.row)
            stale = f"{shard}: the shard is not as {self.manifest.name} says."
            advice = "Run gpuaug index again."
        else:
            believed = from_dali()
            stale = f"{shard}: the shard is not as the .idx file beside it says."
            advice = "Delete that file, and make a new Dataset."
            if not (believed and believed.summary.digest == self.digest):
                raise changed(shard)
        if not (
            believed and believed.numbers_like(index) and believed.summary.fault == found.fault
        ):
            raise Error(f"{stale} {advice}")
        _warn_once(f"{stale} It has the same samples, so a scan is used instead. {advice}")


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    """Several threads may come upon a stale index together."""
    log.warning("%s", message)


class Tally(NamedTuple):
    """What counting found out about a shard that no manifest covers."""

    claim: Claim
    size: int  # Of the plain tar, as far as it is known.
    summary: Summary | None = None  # None if a sidecar's count was trusted.
    extensions: Sequence[str] = ()  # Of all members, if there is a summary.

    @staticmethod
    def indexed(index: Index) -> "Tally":
        summary = index.summary
        claim = Claim(summary.count, summary.digest)
        return Tally(claim, summary.plain_size, summary, index.extensions)

    @staticmethod
    def counted(count: SidecarCount, size: int) -> "Tally":
        return Tally(Claim(count.samples, digest=None, sidecar=count.file), size)


def changed(shard: str) -> Error:
    """Not a DataError, which could be skipped: the samples' numbers no longer hold."""
    return Error(f"{shard}: the shard changed while it was in use. Make a new Dataset.")
