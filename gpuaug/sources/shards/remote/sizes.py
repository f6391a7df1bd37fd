"""Estimates the bytes of remote shards from those that have been counted so far."""


class Sizes:
    def __init__(self, shards: int) -> None:
        self._all_shards = shards
        self._shards = 0
        self._samples = 0
        self._bytes = 0

    def note(self, samples: int, size: int) -> None:
        self._shards += 1
        self._samples += samples
        self._bytes += size

    @property
    def per_sample(self) -> int:
        return max(self._bytes // max(self._samples, 1), 1)

    @property
    def total(self) -> int:
        return self._bytes * self._all_shards // max(self._shards, 1)
