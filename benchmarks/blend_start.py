"""Time the start of blends of 1,000 and 10,000 parts, whose shards share a folder and a manifest.

python -m benchmarks.blend_start [--rounds 5]
"""

import argparse
import contextlib
import gc
import io
import statistics
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

from webdataset import TarWriter

import gpuaug
from benchmarks import timing
from gpuaug import cli

COUNTS = 1000, 10_000
NAMINGS = {"Paths": "{}-0.tar", "Globs": "{}-*.tar"}


def write(folder: Path, count: int) -> None:
    folder.mkdir()
    for number in range(count):
        with TarWriter(str(folder / f"{number}-0.tar"), encoder=False) as shard:
            shard.write({"__key__": str(number), "cls": b"1"})
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(["index", str(folder), "--workers", "1"])


def start(names: list[str]) -> None:
    """From the names to the first batch."""
    parts = [gpuaug.Part(name, weight=1 + i % 7) for i, name in enumerate(names)]
    with gpuaug.Dataset(gpuaug.Blend(parts), 4, image=False, device="cpu", threads=1) as data:
        next(iter(data))


def seconds(names: list[str]) -> float:
    gc.collect()
    began = time.process_time()
    start(names)
    return time.process_time() - began


def megabytes(names: list[str]) -> float:
    """The peak of what Python and numpy allocate."""
    tracemalloc.start()
    start(names)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(f"{timing.processor()}\n\n| Names | Parts | CPU seconds | MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for count in COUNTS:
            write(Path(folder, str(count)), count)
        for naming, form in NAMINGS.items():
            names = {
                f"{count:,}": [f"{folder}/{count}/{form.format(i)}" for i in range(count)]
                for count in COUNTS
            }
            start(next(iter(names.values())))  # This loads the machine code.
            times = timing.take_turns({k: partial(seconds, v) for k, v in names.items()}, rounds)
            for parts, own in times.items():
                figures = f"{statistics.median(own):.3f} | {megabytes(names[parts]):.1f}"
                print(f"| {naming} | {parts} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
