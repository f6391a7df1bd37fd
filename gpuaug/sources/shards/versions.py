"""Notices that a shard has been replaced since a source last opened it."""

import logging
from collections.abc import Hashable

from gpuaug.core.errors import Error

log = logging.getLogger("gpuaug")


class Versions:
    """A replacement with the same keys and sizes passes every other check."""

    def __init__(self, keeps_images: bool) -> None:
        self._keeps_images = keeps_images
        self._seen: dict[int, Hashable] = {}

    def note(self, number: int, name: str, version: Hashable) -> None:
        if self._seen.setdefault(number, version) == version:
            return
        if self._keeps_images:
            raise Error(
                f"{name}: the shard changed while it was in use, so decoded_cache_size would pair "
                "its old images with its new labels. Make a new Dataset."
            )
        self._seen[number] = version
        log.info("%s was modified while it was in use, and is read as it is now.", name)
