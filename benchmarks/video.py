"""Compare recipes.vjepa with PyAV + torchvision in a DataLoader, on the same videos and threads.

    python -m benchmarks.video [--shards SHARDS] [--threads 2]

Both read a video from its tar, seek to a random start, take 16 frames at 4 fps with one decoder
thread, crop and resize them to 256 without antialiasing, flip, normalize to float32, and draw the
tube masks. The DataLoader too converts only the wanted frames, resizes them as uint8, and gets its
masks from gpuaug's sampler.
"""

import argparse
import io
import random
import tarfile
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

import gpuaug
from benchmarks import peers, timing
from benchmarks.contenders import Batches
from gpuaug import recipes
from gpuaug.core.system import machine
from gpuaug.core.values.record import VIDEO_EXTENSIONS, kind
from gpuaug.sources.shards.paths import find_shards

FRAMES = 16
FPS = 4
SIZE = 256
_VIDEOS = 4
_COPIES = 48


def synthetic_video(seed: int, height: int) -> bytes:
    """Ten seconds at 30 fps and 16:9, in x264's default settings: a pan, with moving patches."""
    rng = np.random.default_rng(seed)
    width = round(height * 8 / 9) * 2
    file = io.BytesIO()
    layers = (rng.integers(0, 256, (height // s, width // s, 3), np.uint8) for s in (32, 8, 2))
    big = 2 * width, 2 * height
    scene = sum(np.asarray(Image.fromarray(layer).resize(big)) // 3 for layer in layers)
    side = height // 4
    speeds = rng.uniform(0.005, 0.03, (7, 2))
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", 30, width=width, height=height)
        for number in range(300):
            (top, left), *patches = (0.5 + 0.5 * np.sin(speeds * number)) * (height, width)
            box = left, top, left + width, top + height
            pixels = np.array(Image.fromarray(scene).resize((width, height), box=box))
            for i, (y, x) in enumerate((0.75 * np.array(patches)).astype(int)):
                pixels[y : y + side, x : x + side] = scene[i * side :][:side, :side]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return file.getvalue()


def synthetic_shard(path: Path, height: int) -> Path:
    with tarfile.open(path, "w") as archive:
        videos = [synthetic_video(seed, height) for seed in range(_VIDEOS)]
        for number, video in enumerate(videos * _COPIES):
            info = tarfile.TarInfo(f"{number:04d}.mp4")
            info.size = len(video)
            archive.addfile(info, io.BytesIO(video))
    return path


def ours(shards: list[Path], batch_size: int, threads: int, device: torch.device) -> Batches:
    with recipes.vjepa(shards, batch_size, threads=threads, device=device) as data:
        while True:
            for ((((clips,), _, _), _, _),) in data:
                yield clips


class Clips(torch.utils.data.Dataset):
    def __init__(self, shards: list[Path]) -> None:
        self.members = []
        for shard in shards:
            with tarfile.open(shard) as archive:
                videos = [info for info in archive if kind(info.name) in VIDEO_EXTENSIONS]
            self.members += [(shard, info.offset_data, info.size) for info in videos]
        normalize = gpuaug.Normalize()
        self.transform = v2.Compose(
            [
                v2.RandomResizedCrop(SIZE, (0.3, 1.0), (0.75, 1.35), antialias=False),
                v2.RandomHorizontalFlip(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(normalize.mean, normalize.std, inplace=True),
            ]
        )

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: int) -> torch.Tensor:
        shard, offset, size = self.members[index]
        with shard.open("rb") as file:
            file.seek(offset)
            frames = self.decode(file.read(size))
        frames += frames[-1:] * (FRAMES - len(frames))
        return self.transform(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)).swapaxes(0, 1)

    def decode(self, video: bytes) -> list[Any]:
        frames = []
        with av.open(io.BytesIO(video)) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1
            spare = container.duration / av.time_base - (FRAMES - 1) / FPS
            start = (container.start_time or 0) / av.time_base + random.uniform(0, max(spare, 0))
            container.seek(int(start / stream.time_base), stream=stream)
            for frame in container.decode(stream):
                while len(frames) < FRAMES and frame.time >= start + len(frames) / FPS:
                    frames.append(frame.to_ndarray(format="rgb24", threads=1))
                if len(frames) == FRAMES:
                    break
            return frames or [frame.to_ndarray(format="rgb24", threads=1)]


def theirs(shards: list[Path], batch_size: int, threads: int, device: torch.device) -> Batches:
    clips = Clips(shards)
    masks = gpuaug.TubeMask.published()
    sampler = torch.utils.data.RandomSampler(clips, num_samples=10**9)
    loader = peers.loader(clips, batch_size, threads, device, sampler=sampler)
    for step, batch in enumerate(loader):
        masks.sample(batch_size, (FRAMES, SIZE, SIZE), step=step, device=device)
        yield batch.to(device, non_blocking=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shards", help="plain tars with .mp4 or .webm (default: synthetic)")
    parser.add_argument("--height", type=int, default=256, help="of the synthetic videos")
    parser.add_argument("--threads", type=int, default=machine.threads())
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--batches", type=int, default=12, help="timed per loader and round")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", default=None)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*DataLoader will create")
    device = machine.device(options.device)

    with tempfile.TemporaryDirectory() as folder:
        if options.shards:
            shards = find_shards([options.shards])
        else:
            shards = [synthetic_shard(Path(folder, "videos.tar"), options.height)]

        def measure(loader: Any) -> float:
            batches = loader(shards, options.batch_size, options.threads, device)
            return timing.rate(batches, 0, options.batches, device, workers=options.threads)

        loaders = {"`recipes.vjepa`": ours, f"PyAV {av.__version__} + torchvision": theirs}
        measures = {name: partial(measure, loader) for name, loader in loaders.items()}
        rates = timing.take_turns(measures, options.rounds)

    timing.report("Clips", rates, device, options.threads, digits=1)


if __name__ == "__main__":
    main()
