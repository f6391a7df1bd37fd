"""Measure what the host still does when the device decodes JPEGs. It needs no GPU.

    python -m benchmarks.jpeg_host [--shards SHARDS] [--threads 2]

The uploads and the launches are stubbed. The host decodes with all its seek indexes, and the device
with an empty cache. It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import io
import statistics
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from PIL import Image

import gpuaug
from benchmarks import loaders, threads, timing
from benchmarks.contenders import Batches, Staging, dali, ours

CPU = torch.device("cpu")
PLACES = "host", "device"

MOST_CPU = 0.15
MOST_CPU_LMDB = 0.25
LEAST_TO_DALI = 9
MOST_GIL_MICROSECONDS = 20


class Cost(NamedTuple):
    """Of a photo, in each round."""

    host: list[float]
    device: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(b / a for a, b in zip(self.host, self.device, strict=True))


def cpu_time(batches: Batches, count: int) -> float:
    """Microseconds a photo, over all threads. They are at rest before and after."""
    threads.settle()
    began = time.process_time()
    photos = sum(map(len, islice(batches, count)))
    threads.settle()
    return 1e6 * (time.process_time() - began) / photos


def uploaded(batches: Batches, count: int) -> float:
    """Bytes a photo."""
    sizes = []
    upload = Staging.upload

    def noting(self: Staging, host: torch.Tensor, *rest: object) -> object:
        sizes.append(len(host))
        return upload(self, host, *rest)

    with mock.patch.object(Staging, "upload", noting):
        rows = [len(batch) for batch in islice(batches, count)]
    return statistics.mean(sizes) / statistics.mean(rows)


def compare(
    load: Callable[..., Batches],
    measures: list[Callable[[Batches, int], float]],
    epoch: int,
    rounds: int,
    longer: int,
) -> list[Cost]:
    """For each measure, over whole epochs that the two take in turns.

    The device neither reads nor writes seek indexes, so each of its epochs is a first one.
    It takes `longer` times as many, so that the two are timed for about as long.
    """
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(contextlib.closing(load(decode_on=p))) for p in PLACES]
        for batches in streams:
            list(islice(batches, 3 * epoch))
        costs = [Cost([], []) for _ in measures]
        for _ in range(rounds):
            for measure, cost in zip(measures, costs, strict=True):
                cost.host.append(measure(streams[0], epoch))
                cost.device.append(measure(streams[1], longer * epoch))
        return costs


def photos_of(shards: list[str]) -> Iterator[bytes]:
    for shard in shards:
        with tarfile.open(shard) as archive:
            members = (info for info in archive if info.name.endswith((".jpg", ".jpeg")))
            yield from (archive.extractfile(info).read() for info in members)


def write_folder(shards: list[str], folder: Path) -> gpuaug.ImageFolder:
    for number, data in enumerate(photos_of(shards)):
        path = folder / f"{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return gpuaug.ImageFolder(folder)


def write_web_mix(shards: list[str], path: Path) -> list[str]:
    """The same photos, with a quarter saved again as progressive and a twentieth as PNG."""
    with tarfile.open(path, "w") as archive:
        for number, data in enumerate(photos_of(shards)):
            image = Image.open(io.BytesIO(data))
            file = io.BytesIO()
            if number % 4 == 0:
                image.save(file, "JPEG", quality="keep", progressive=True)
            elif number % 20 == 1:
                image.convert("RGB").save(file, "PNG")
            else:
                file.write(data)
            info = tarfile.TarInfo(f"{number}.{'png' if number % 20 == 1 else 'jpg'}")
            info.size = file.tell()
            archive.addfile(info, io.BytesIO(file.getvalue()))
    return [str(path)]


def to_dali(shards: list[str], epoch: int, options: argparse.Namespace) -> float | None:
    if not (name := loaders.dali_name()):
        return None
    settings = {"batch_size": options.batch_size, "threads": options.threads, "device": CPU}
    load_ours = partial(ours, shards, host_stage=True, decode_on="device", **settings)
    load_dali = partial(dali, shards, host_stage=True, **settings)
    measures = {
        "gpuaug": lambda: timing.rate(load_ours(), epoch, 80, CPU),
        name: lambda: timing.rate(load_dali(), epoch, 2 * epoch, CPU),
    }
    rates = timing.take_turns(measures, options.rounds)
    timing.report("Images", rates, CPU, options.threads)
    return statistics.median(a / b for a, b in zip(*rates.values(), strict=True))


def main() -> None:
    parser = timing.parser(__doc__, rounds=11)
    parser.set_defaults(batch_size=256)
    options = parser.parse_args()
    with timing.shards(options.shards) as shards, tempfile.TemporaryDirectory() as temporary:
        epoch = len(gpuaug.Dataset(shards, options.batch_size, drop_last=True))

        def costs(source: object, *measures: Callable[..., float], longer: int = 10) -> list[Cost]:
            load = partial(ours, source, options.batch_size, options.threads, CPU, True)
            return compare(load, list(measures), epoch, options.rounds, longer)

        cpu, gil, sent = costs(shards, cpu_time, threads.python_time, uploaded)
        folder = costs(
            write_folder(shards, Path(temporary, "photos")), cpu_time, threads.python_time
        )
        records = ((data, 0) for data in photos_of(shards))
        source = gpuaug.Lmdb.write(Path(temporary, "photos.mdb"), records)
        lmdb = costs(source, cpu_time, threads.python_time, longer=5)
        web = costs(write_web_mix(shards, Path(temporary, "web.tar")), cpu_time, uploaded, longer=1)
        rows = {
            "CPU time, µs": cpu,
            "GIL held at most, µs": gil,
            "Uploaded, bytes": sent,
            "`ImageFolder`: CPU time, µs": folder[0],
            "`ImageFolder`: GIL held at most, µs": folder[1],
            "`Lmdb`: CPU time, µs": lmdb[0],
            "`Lmdb`: GIL held at most, µs": lmdb[1],
            "Web-like mix: CPU time, µs": web[0],
            "Web-like mix: uploaded, bytes": web[1],
        }
        print('| For each photo | `"host"` | `"device"` | Ratio | Range |\n' + "|---" * 5 + "|")
        for name, cost in rows.items():
            medians = " | ".join(f"{statistics.median(values):,.0f}" for values in cost)
            print(f"| {name} | {medians} | {timing.ratio(cost.device, cost.host)} |")
        print()
        ratio = to_dali(shards, epoch, options)

    met = {
        "CPU time": cpu.ratio <= MOST_CPU,
        "CPU time for LMDB": lmdb[0].ratio <= MOST_CPU_LMDB,
        "the GIL": statistics.median(gil.device) <= MOST_GIL_MICROSECONDS,
        "the ratio to DALI": ratio is None or ratio >= LEAST_TO_DALI,
    }
    if missed := [name for name, good in met.items() if not good]:
        sys.exit(f"These miss their targets: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
