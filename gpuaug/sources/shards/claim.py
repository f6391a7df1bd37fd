"""What an epoch has been told of a shard, which the shard must bear out when it is opened."""

from typing import NamedTuple

from gpuaug.core.errors import Error
from gpuaug.sources.shards.index import Summary
from gpuaug.sources.shards.manifest import Manifest
from gpuaug.sources.shards.reader import changed


class Claim(NamedTuple):
    samples: int
    digest: str | None  # None if only the count is known,
    sidecar: str = ""  # from this file.
    manifest: Manifest | None = None
    number: int = 0  # In the manifest.

    def check(self, shard: str, found: Summary) -> None:
        """Never a DataError, which could be skipped: the samples' numbers do not hold."""
        if self.digest is None and (found.count != self.samples or found.fault):
            damage = f" and {found.fault[0]}" if found.fault else ""
            raise Error(
                f"{shard}: the shard has {found.count:,} samples{damage}, but {self.sidecar} says "
                f"{self.samples:,}. Correct or delete that file, or run gpuaug index."
            )
        if self.digest in (None, found.digest):
            return
        if self.manifest is None:
            raise changed(shard)
        raise Error(
            f"{shard}: the shard is not as {self.manifest.path} says. Run gpuaug index again."
        )
