"""The settings with which a Dataset opens its sources."""

from dataclasses import dataclass, field
from pathlib import Path

from gpuaug.core import checks
from gpuaug.core.system import sharing
from gpuaug.samples.member_decoder import MemberDecoder
from gpuaug.sources.limit import MAX_MEMBER_BYTES
from gpuaug.sources.storage.settings import Storage


@dataclass(frozen=True, kw_only=True)
class Reading:
    cache_dir: Path
    max_member_bytes: int = MAX_MEMBER_BYTES
    seek_index: bool = True
    videos: bool = False  # Whether a folder of both videos and images gives its videos.
    members: tuple[str, ...] = ()  # The fields and targets. A folder's "seg.png" is then no sample.
    plain: bool = False  # Whether only the default image and label are taken, and so no table.
    decoder: MemberDecoder = field(default_factory=MemberDecoder)
    keeps_images: bool = False  # Whether decoded images outlast the shard that they came from.
    storage: Storage = field(default_factory=Storage)

    def __post_init__(self) -> None:
        checks.settle(
            self,
            max_member_bytes=checks.integer("max_member_bytes", self.max_member_bytes),
            seek_index=checks.flag("seek_index", self.seek_index),
        )
        sharing.protect(self.cache_dir)
