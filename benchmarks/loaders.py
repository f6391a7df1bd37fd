"""Compare gpuaug with DALI and with webdataset + torchvision on the same shards and threads.

    python -m benchmarks.loaders [--shards SHARDS] [--threads 2] [--device cpu]

Each loader shuffles, decodes, takes a random resized crop (scale 0.08 to 1, antialiased bilinear,
224), flips, and normalizes to float32 NCHW with labels. It runs one epoch untimed, and is then
timed as one unbroken stream, so batches that it fetched ahead count at both ends. The loaders take
turns, and a ratio is the median over the rounds, which cancels a machine's drift.
"""

import argparse
import contextlib
import io
import platform
import shutil
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Generator
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image

import gpuaug
from gpuaug import cuda, machine
from gpuaug.sources.paths import find_shards

SIZE = 224
MEAN, STD = gpuaug.Normalize().mean, gpuaug.Normalize().std

Batches = Generator[Any, None, None]


def ours(
    shards: list[str],
    batch_size: int,
    threads: int,
    device: torch.device,
    first_epoch: bool = False,
    seek_index: bool = True,
) -> Batches:
    """With `first_epoch`, every epoch starts without seek indexes and builds them."""
    transform = [gpuaug.RandomResizedCrop(SIZE), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]
    settings = {"threads": threads, "device": device, "drop_last": True, "seek_index": seek_index}
    with (
        tempfile.TemporaryDirectory() as cache,
        gpuaug.Dataset(
            shards, batch_size, transform=transform, cache_dir=cache, **settings
        ) as data,
    ):
        while True:
            if first_epoch:
                shutil.rmtree(Path(cache, "seek"), ignore_errors=True)
            for batch in data:
                yield batch.images


def dali(shards: list[str], batch_size: int, threads: int, device: torch.device) -> Batches:
    """With a GPU, DALI decodes there ("mixed"), as its users would have it."""
    from nvidia.dali import fn, pipeline_def, types

    gpu = device.type == "cuda"

    @pipeline_def(batch_size=batch_size, num_threads=threads, device_id=device.index, seed=0)
    def graph() -> Any:
        jpegs, labels = fn.readers.webdataset(
            paths=shards, ext=["jpg;jpeg", "cls"], random_shuffle=True, initial_fill=256
        )
        crops = fn.decoders.image_random_crop(
            jpegs,
            device="mixed" if gpu else "cpu",
            random_area=[0.08, 1.0],
            random_aspect_ratio=[3 / 4, 4 / 3],
            num_attempts=10,
        )
        resized = fn.resize(crops, size=[SIZE, SIZE], interp_type=types.INTERP_LINEAR)
        images = fn.crop_mirror_normalize(
            resized,
            mean=[255 * value for value in MEAN],
            std=[255 * value for value in STD],
            mirror=fn.random.coin_flip(),
            output_layout="CHW",
        )
        return images, labels

    pipeline = graph()
    pipeline.build()
    while True:
        # DALI's own tensors: it is not charged for a copy into torch.
        yield pipeline.run()[0]


def webdataset(shards: list[str], batch_size: int, threads: int, device: torch.device) -> Batches:
    import webdataset as wds
    from torchvision import transforms

    transform = transforms.Compose(
        [
            lambda data: Image.open(io.BytesIO(data)).convert("RGB"),
            transforms.RandomResizedCrop(SIZE),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    # Every worker cycles through all shards, so none idles when they do not divide evenly.
    samples = wds.WebDataset(shards, shardshuffle=len(shards), workersplitter=None).repeat()
    samples = samples.shuffle(256).to_tuple("jpg;jpeg", "cls").map_tuple(transform, int)
    loader = torch.utils.data.DataLoader(
        samples,
        batch_size,
        num_workers=threads,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork",
    )
    for images, _ in loader:
        yield images.to(device, non_blocking=True)


def rate(batches: Batches, untimed: int, timed: int, device: torch.device) -> float:
    with contextlib.closing(batches):
        for _ in islice(batches, untimed):
            pass
        cuda.synchronize(device)
        began = time.perf_counter()
        images = sum(len(batch) for batch in islice(batches, timed))
        cuda.synchronize(device)
        return images / (time.perf_counter() - began)


def processor() -> str:
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line for line in lines if line.startswith("model name")).split(": ")[1]
    return platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shards", help="plain tars with .jpg and .cls (default: synthetic)")
    parser.add_argument("--threads", type=int, default=machine.threads())
    parser.add_argument("--batch-size", type=int, default=50)
    parser.add_argument("--batches", type=int, default=25, help="timed per loader and round")
    parser.add_argument("--rounds", type=int, default=13)
    parser.add_argument("--device", default=None)
    parser.add_argument("--all", action="store_true", help="also gpuaug with no seek index")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*DataLoader will create")

    device = machine.device(options.device)
    paths = find_shards([options.shards]) if options.shards else gpuaug.synthetic_shards()
    shards = list(map(str, paths))
    epoch = len(gpuaug.Dataset(shards, options.batch_size))
    loaders: dict[str, Callable[..., Batches]] = {f"gpuaug {gpuaug.__version__}": ours}
    if find_spec("nvidia") and find_spec("nvidia.dali"):
        from nvidia.dali import __version__ as dali_version

        loaders[f"DALI {dali_version}"] = dali
    else:
        print("DALI is not installed, and is left out: pip install '.[dali]'\n")
    loaders[f"webdataset {version('webdataset')} + torchvision"] = webdataset
    if options.all:
        loaders["gpuaug, first epoch"] = partial(ours, first_epoch=True)
        loaders["gpuaug, `seek_index=False`"] = partial(ours, seek_index=False)

    rates: dict[str, list[float]] = {name: [] for name in loaders}
    for _ in range(options.rounds):
        for name, loader in loaders.items():
            batches = loader(shards, options.batch_size, options.threads, device)
            rates[name].append(rate(batches, epoch, options.batches, device))

    print(f"{processor()}, {cuda.describe(device)}, {options.threads} threads\n")
    print("| Loader | Images/s | gpuaug's ratio | Range over rounds |\n|---|---|---|---|")
    mine = next(iter(rates.values()))
    for name, theirs in rates.items():
        ratios = [a / b for a, b in zip(mine, theirs, strict=True)]
        spread = f"{statistics.median(ratios):.2f}x | {min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {name} | {statistics.median(theirs):,.0f} | {spread} |")


if __name__ == "__main__":
    main()
