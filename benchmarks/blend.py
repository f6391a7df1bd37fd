"""Compare a weighted blend of 100 image sources with one source of the same photos.

python -m benchmarks.blend [--shards SHARDS] [--threads 2]
"""

import contextlib
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from webdataset import TarWriter

import gpuaug
from benchmarks import timing
from benchmarks.contenders import Batches, ours
from benchmarks.threads import CPU, seconds

SOURCES = 100
SINGLE = "One source"


def blend(samples: list[dict[str, Any]], folder: Path, shards_each: int) -> gpuaug.Blend:
    """The sources differ in size. That is also their weight, so that the work stays the same."""
    ends = np.cumsum(1 + np.arange(SOURCES) % 3)
    parts = []
    cuts = ends[:-1] * len(samples) // ends[-1]
    for i, own in enumerate(np.split(np.arange(len(samples)), cuts)):
        paths = [str(folder / f"{shards_each}-{i}-{j}.tar") for j in range(shards_each)]
        for path, numbers in zip(paths, np.array_split(own, shards_each), strict=True):
            with TarWriter(path, encoder=False) as shard:
                for n in numbers:
                    shard.write(samples[n] | {"__key__": f"{n:08d}"})
        parts.append(gpuaug.Part(paths, weight=len(own), subflavors={"source": i}))
    return gpuaug.Blend(parts)


def read(shards: list[str]) -> list[dict[str, Any]]:
    with gpuaug.Dataset(shards, 1, image=False, fields="jpg", device="cpu") as data:
        return [{"jpg": b.fields["jpg"][0], "cls": b"%d" % b.labels.item()} for b in data]


def measure(
    sources: dict[str, Any], options: Any, epoch: int, host_stage: bool
) -> dict[str, list[float]]:
    """Images per second in each round. A round is a whole number of epochs."""
    count = -(-options.batches // epoch) * epoch
    with contextlib.ExitStack() as stack:
        measures = {}
        for name, source in sources.items():
            batches = ours(source, options.batch_size, options.threads, CPU, host_stage)
            seconds(stack.enter_context(contextlib.closing(batches)), 2 * epoch)
            measures[name] = partial(_rate, batches, count, options.batch_size)
        return timing.take_turns(measures, options.rounds)


def _rate(batches: Batches, count: int, batch_size: int) -> float:
    return count * batch_size / seconds(batches, count)[0]


def main() -> None:
    options = timing.parser(__doc__, rounds=15).parse_args()
    torch.set_num_threads(1)
    print(f"{timing.processor()}, {options.threads} threads, batches of {options.batch_size}\n")
    print("| Stage | Source | Images/s | Against one source | Range |\n|---|---|---|---|---|")
    with timing.shards(options.shards) as shards, tempfile.TemporaryDirectory() as folder:
        samples = read(shards)
        sources = {
            SINGLE: shards,
            f"Blend of {SOURCES}, a shard each": blend(samples, Path(folder), 1),
            f"Blend of {SOURCES}, 3 shards each": blend(samples, Path(folder), 3),
        }
        epoch = len(samples) // options.batch_size
        for stage, host_stage in ("Whole pipeline", False), ("Host stage", True):
            rates = measure(sources, options, epoch, host_stage)
            for name, own in rates.items():
                ratio = timing.ratio(own, rates[SINGLE])
                print(f"| {stage} | {name} | {statistics.median(own):,.0f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
