"""A sample as a source gives it: a key, and members named by their extension."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from gpuaug.errors import Fault

# Which members count as samples depends on this set, so adding to it needs a new index version.
_IMAGE_EXTENSIONS = """
    apng avif bmp dds dib gif heic heif ico image j2k jfi jfif jif jp2 jpe jpeg jpf jpg jpx jxl
    mpo pbm pcx pgm png pnm ppm psd qoi sgi tga tif tiff webp
"""
IMAGE_EXTENSIONS = frozenset(_IMAGE_EXTENSIONS.split())


def kind(name: str) -> str:
    """The last part of a member's name: "png" for "seg.png"."""
    return name.rpartition(".")[2]


class Scratch(Protocol):
    """A few bytes in the cache that belong to one member. They may hold anything, or be lost."""

    @property
    def size(self) -> int: ...

    @property
    def writable(self) -> bool: ...

    def read(self, into: memoryview) -> None: ...

    def write(self, data: memoryview) -> None: ...


class Record(Mapping[str, Any]):
    """Maps "jpg", "cls" or "seg.png" to that member's bytes, which are read when asked for."""

    def __init__(
        self,
        shard: str,
        key: str,
        names: Sequence[str],
        read: Callable[[int], Any],
        scratch: Callable[[int], Scratch] | None = None,
    ) -> None:
        self.shard, self.key = shard, key
        self._names, self._read, self._scratch = names, read, scratch

    def scratch(self, name: str) -> Scratch | None:
        return self._scratch(self._names.index(name)) if self._scratch else None

    def __getitem__(self, name: str) -> Any:
        if name in self._names:
            if self._names.count(name) > 1:
                raise Fault(f"has more than one .{name} member", "Pack it anew, each name once")
            return self._read(self._names.index(name))
        # As in webdataset's samples.
        return {"__key__": self.key, "__url__": self.shard}[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(self._names))

    def __len__(self) -> int:
        return len(set(self._names))
