"""Compare the global shuffle's speed with the window shuffle's, on many local shards.

    python -m benchmarks.shuffle [--shards 2000] [--each 256] [--side 32] [--files 1024]

Small photos are the worst case, since finding and reading a sample is then most of the work.
"""

import argparse
import io
import math
import resource
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import gpuaug

BATCH = 256
FIRST_STEPS = 60  # The start, in which the global shuffle opens all shards.
ROUNDS, STEPS = 8, 12
LOADS: dict[str, dict[str, Any]] = {
    "Images and labels": {"transform": gpuaug.RandomResizedCrop(16)},
    "With captions": {"transform": gpuaug.RandomResizedCrop(16), "fields": "txt"},
    "Captions alone": {"image": False, "label": None, "fields": "txt"},
}


def write_shards(folder: Path, shards: int, each: int, side: int) -> None:
    """They are links to one file, so all lie in the page cache."""
    noise = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    photo = io.BytesIO()
    Image.fromarray(noise).resize((side, side)).save(photo, "JPEG")
    with tarfile.open(folder / "00000.tar", "w") as tar:
        for number in range(each):
            members = {"jpg": photo.getvalue(), "cls": b"%d" % number, "txt": b"a photo"}
            for extension, data in members.items():
                info = tarfile.TarInfo(f"{number:08d}.{extension}")
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    for shard in range(1, shards):
        (folder / f"{shard:05d}.tar").hardlink_to(folder / "00000.tar")


def cpu_seconds(batches: Iterator[Any], steps: int) -> float:
    """On all threads, until they have made the batches that come next too."""
    began = time.process_time()
    for _ in range(steps):
        next(batches)
    time.sleep(0.3)
    return time.process_time() - began


def compare(folder: Path, cache: Path) -> None:
    print("| Samples in a CPU second | window | global | Ratio | Start, window | Start, global |")
    print("|---|---|---|---|---|---|")
    shared = {"cache_dir": cache, "device": "cpu", "steps_per_epoch": math.inf, "seed": 0}
    for name, settings in LOADS.items():
        first, *both = (
            gpuaug.Dataset(folder, BATCH, shuffle=kind, **shared, **settings)
            for kind in (False, "window", "global")
        )
        next(iter(first))  # It indexes the shards, and loads the native code.
        for data in both:
            data.state_dict()
        streams = list(map(iter, both))
        starts = " | ".join(f"{cpu_seconds(batches, FIRST_STEPS):.1f} s" for batches in streams)
        rounds = [[cpu_seconds(batches, STEPS) for batches in streams] for _ in range(ROUNDS)]
        window, whole = STEPS * BATCH / np.mean(rounds, axis=0)
        print(f"| {name} | {window:,.0f} | {whole:,.0f} | {whole / window:.2f} | {starts} |")
        for data in both:
            data.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=2000)
    parser.add_argument("--each", type=int, default=256, help="samples in a shard")
    parser.add_argument("--side", type=int, default=32, help="of the photos")
    parser.add_argument("--files", type=int, default=1024, help="as ulimit -n")
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (options.files, most))
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        write_shards(Path(folder), options.shards, options.each, options.side)
        compare(Path(folder), Path(cache))


if __name__ == "__main__":
    main()
