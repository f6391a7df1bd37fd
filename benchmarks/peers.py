"""What the peers in a DataLoader share. They hold their files in memory, and so read nothing."""

import io
import random
import tarfile
from collections.abc import Callable, Iterator
from typing import Any

import torch
from PIL import Image

Sample = dict[str, bytes]


def samples_of(shards: list[str]) -> list[Sample]:
    found: dict[tuple[str, str], Sample] = {}
    for shard in shards:
        with tarfile.open(shard) as archive:
            for info in archive:
                key, _, name = info.name.partition(".")
                found.setdefault((shard, key), {})[name] = archive.extractfile(info).read()
    return list(found.values())


def photo(sample: Sample) -> Image.Image:
    return Image.open(io.BytesIO(sample.get("jpg") or sample["jpeg"])).convert("RGB")


class Endless(torch.utils.data.IterableDataset):
    """What `prepare` makes of each sample of the shards, in one shuffled pass after another."""

    def __init__(self, shards: list[str], prepare: Callable[[Sample], Any]) -> None:
        self.samples = samples_of(shards)
        self.prepare = prepare

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield from map(self.prepare, random.sample(self.samples, len(self.samples)))


def loader(
    dataset: Any, batch_size: int, workers: int, device: torch.device, **options: Any
) -> torch.utils.data.DataLoader:
    """Workers are forked, so they need not pickle the dataset or import torch anew."""
    return torch.utils.data.DataLoader(
        dataset,
        batch_size,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork",
        **options,
    )
