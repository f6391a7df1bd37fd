"""Time buckets and native resolution against their peers, and measure memory over many sizes.

    python -m benchmarks.shapes [--shards SHARDS] [--threads 2] [--only buckets siglip2 ...]

Both sides decode each photo, use the same sizes and filter, and deliver float32 on the CPU. The
peers have their JPEGs in memory, so they are not charged for reading. Both know the buckets' sizes
beforehand.
"""

import io
import math
import multiprocessing
import random
import re
import statistics
import sys
import tempfile
import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import gpuaug
from benchmarks import peers, timing
from benchmarks.contenders import Batches, HostStage

CPU = torch.device("cpu")
BUCKETS = gpuaug.aspect_buckets(512, step=64, min_side=256, max_side=1024)
HALVES = gpuaug.Normalize(0.5, 0.5)
CLIP = gpuaug.Normalize((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))

JOBS: dict[str, dict[str, Any]] = {
    "fixed": {"transform": [gpuaug.Resize((512, 512)), gpuaug.RandomHorizontalFlip(), HALVES]},
    "buckets": {
        "transform": [gpuaug.CropToBucket(random=True), gpuaug.RandomHorizontalFlip(), HALVES]
    },
    "siglip2": {
        "transform": [gpuaug.ResizeToPatches(16, 256, interpolation="bilinear"), HALVES],
        "layout": gpuaug.Patches(16, length=256),
    },
    "qwen2-vl": {
        "transform": [
            gpuaug.ResizeToArea(1_003_520, min_pixels=3136, multiple=28, interpolation="bicubic"),
            CLIP,
        ],
        "layout": gpuaug.Patches(14, merge=2, frames=2),
    },
}
PROCESSORS = {"siglip2": "Siglip2ImageProcessor", "qwen2-vl": "Qwen2VLImageProcessor"}

_WILD_PHOTOS = 48
_WILD_EPOCHS = 2, 12  # After which the peak is read.
_WILD_LAYOUTS = "list", gpuaug.Padded(multiple=32)


def ours(job: str, options: Namespace, kind: type = gpuaug.Dataset, **settings: Any) -> Batches:
    source = gpuaug.Bucketed(options.paths, BUCKETS) if job == "buckets" else options.paths
    settings |= {"threads": options.threads, "device": CPU, "cache_dir": options.cache}
    with kind(source, options.batch_size, drop_last=True, **JOBS[job], **settings) as data:
        while True:
            for batch in data:
                yield batch.labels


class BucketBatches(torch.utils.data.IterableDataset):
    """Endless full batches of one bucket each, as diffusion trainers make them with Pillow."""

    def __init__(self, shards: list[str], batch_size: int) -> None:
        self.batch_size = batch_size
        self.by_bucket = defaultdict(list)
        for sample in peers.samples_of(shards):
            width, height = Image.open(io.BytesIO(sample.get("jpg") or sample["jpeg"])).size
            distances = [abs(wide / high - width / height) for high, wide in BUCKETS]
            self.by_bucket[BUCKETS[np.argmin(distances)]].append(sample)

    def __iter__(self) -> Iterator[torch.Tensor]:
        while True:
            batches = []
            for bucket, samples in self.by_bucket.items():
                random.shuffle(samples)
                ends = range(self.batch_size, len(samples) + 1, self.batch_size)
                batches += [(bucket, samples[end - self.batch_size : end]) for end in ends]
            random.shuffle(batches)
            for bucket, samples in batches:
                # In a worker, this stacks straight into shared memory.
                yield torch.utils.data.default_collate([cropped(own, bucket) for own in samples])


def cropped(sample: peers.Sample, bucket: tuple[int, int]) -> torch.Tensor:
    from torchvision.transforms import RandomCrop, functional

    photo = peers.photo(sample)
    scale = max(bucket[0] / photo.height, bucket[1] / photo.width)
    photo = functional.resize(photo, [int(side * scale + 0.5) for side in photo.size[::-1]])
    photo = functional.crop(photo, *RandomCrop.get_params(photo, bucket))
    if random.random() < 0.5:
        photo = functional.hflip(photo)
    return functional.normalize(functional.to_tensor(photo), [0.5], [0.5], inplace=True)


def theirs(job: str, options: Namespace) -> Batches:
    if job == "buckets":
        batches = BucketBatches(options.paths, options.batch_size)
        yield from peers.loader(batches, None, options.threads, CPU)
        return
    sys.modules["kernels"] = None  # transformers would take our folder for its own package.
    import transformers

    collate = partial(getattr(transformers, PROCESSORS[job])(), return_tensors="pt")
    photos = peers.Endless(options.paths, peers.photo)
    for _ in peers.loader(photos, options.batch_size, options.threads, CPU, collate_fn=collate):
        yield range(options.batch_size)


def against_peer(job: str, options: Namespace) -> None:
    peer = PROCESSORS.get(job, "Pillow and torchvision")
    measures = {
        f"gpuaug, {job}": lambda: timing.rate(ours(job, options), 4, 3 * options.batches, CPU),
        f"{peer} in a DataLoader": lambda: timing.rate(
            theirs(job, options), 0, options.batches, CPU, workers=options.threads
        ),
    }
    timing.report("Photos", timing.take_turns(measures, options.rounds), CPU, options.threads)


def host_stage(options: Namespace) -> None:
    """A layout costs the host about the same for each batch, whatever its size."""
    for batch_size in options.batch_size, 4 * options.batch_size:
        _host_stage(Namespace(**vars(options) | {"batch_size": batch_size}))


def _host_stage(options: Namespace) -> None:
    def rate(job: str) -> float:
        batches = ours(job, options, HostStage, decode_on="device")
        return timing.rate(batches, options.batches, 20 * options.batches, CPU, seconds=0.5)

    rates = timing.take_turns({job: partial(rate, job) for job in JOBS}, options.rounds + 2)
    about = f"Host stage with device decoding, in batches of {options.batch_size}"
    print(f"\n| {about} | Photos/s | Cost against fixed | Range over rounds |")
    print("|---|---|---|---|")
    for job, found in rates.items():
        print(
            f"| {job} | {statistics.median(found):,.0f} | {timing.ratio(rates['fixed'], found)} |"
        )


def write_wild_photos(folder: Path) -> list[Path]:
    """Sides from 16 to 4,096, drawn independently, so ratios reach about 200."""
    generator = np.random.default_rng(0)
    pattern = Image.fromarray(generator.integers(0, 256, (64, 64, 3), np.uint8))
    paths = [folder / f"{number}.jpg" for number in range(_WILD_PHOTOS)]
    for path in paths:
        pattern.resize([int(2**power) for power in generator.uniform(4, 12, 2)]).save(path)
    return paths


def peaks(paths: list[Path], layout: Any, threads: int, cache: str) -> list[float]:
    """In MiB: the largest batch, and how far the peak of memory has risen at two epochs' ends."""
    steps = [gpuaug.ScaleJitter((640, 640), (0.5, 2.0)), gpuaug.Normalize()]
    settings = {"layout": layout, "threads": threads, "device": CPU, "cache_dir": cache, "seed": 0}
    before = peak_mib()
    largest, risen = 0.0, []
    with gpuaug.Dataset(gpuaug.Files(paths), 8, transform=steps, **settings) as data:
        for epoch in range(1, max(_WILD_EPOCHS) + 1):
            for batch in data:
                largest = max(largest, sum(image.nbytes for image in batch.images) / 2**20)
            if epoch in _WILD_EPOCHS:
                risen.append(peak_mib() - before)
    return [largest, *risen]


def peak_mib() -> float:
    found = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) / 1024 if found else math.nan


def memory(options: Namespace) -> None:
    """Each layout has a new process, since a peak never falls."""
    paths = write_wild_photos(Path(options.cache))
    epochs = " | ".join(f"Peak's rise after {epoch} epochs" for epoch in _WILD_EPOCHS)
    print(f"| Layout, with a new size for every image | Largest batch | {epochs} |")
    print("|---|---|---|---|")
    for layout in _WILD_LAYOUTS:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            found = pool.apply(peaks, (paths, layout, options.threads, options.cache))
        print(f"| `{layout!r}` | {' | '.join(f'{mib:,.0f} MiB' for mib in found)} |")


def main() -> None:
    parts = {job: partial(against_peer, job) for job in ("buckets", *PROCESSORS)}
    parts |= {"host": host_stage, "memory": memory}
    parser = timing.parser(__doc__, rounds=3)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.set_defaults(batch_size=16)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*DataLoader will create")

    with timing.shards(options.shards) as options.paths, tempfile.TemporaryDirectory() as cache:
        options.cache = cache
        # One untimed epoch builds the seek indexes that a run's later epochs have.
        with gpuaug.Dataset(options.paths, 50, device=CPU, cache_dir=cache) as data:
            for _ in data:
                pass
        for name in options.only:
            parts[name](options)
            print(flush=True)


if __name__ == "__main__":
    main()
