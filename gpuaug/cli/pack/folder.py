"""A folder of images, with a folder for each class, as the input."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import gpuaug
from gpuaug.cli.pack.base import Input, Packed
from gpuaug.core.errors import Fault
from gpuaug.core.members import NO_LABEL
from gpuaug.core.native import Integers
from gpuaug.core.skipping import Skipper
from gpuaug.order.base import Numbers


class FolderInput(Input):
    def __init__(self, root: Path) -> None:
        self._source = gpuaug.ImageFolder(root)
        self.classes = self._source.classes
        self.splits = {}

    def __str__(self) -> str:
        return str(self._source)

    def __len__(self) -> int:
        return len(self._source)

    def labels(self) -> Integers:
        labels = self._source._labels_of(np.arange(len(self)))
        return np.full(len(self), NO_LABEL) if labels is None else labels

    def shards(
        self, parts: Sequence[Numbers], scratch: Path, skipper: Skipper
    ) -> Iterator[Iterator[Packed]]:
        return (self._samples(part, skipper) for part in parts)

    def _samples(self, numbers: Numbers, skipper: Skipper) -> Iterator[Packed]:
        for number in numbers.tolist():
            record = self._source.read(number)
            try:
                members = dict(record)
                if not members[record.names[0]]:
                    raise Fault("is an empty file")
            except Fault as fault:
                skipper.judge([fault.at(record.shard, record.key)], 1)
                continue
            skipper.judge([], 1)
            members["json"] = json.dumps({"path": record.key}).encode()
            yield Packed(number, members)
