"""Compile all native code ahead of its first use, as when building a container image."""

import argparse
import gzip
import io
import os
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from PIL import Image

import gpuaug
from gpuaug.cli import index
from gpuaug.core.native import compiling
from gpuaug.core.system import machine
from gpuaug.decode.video import containers
from gpuaug.masks.base import Masks
from gpuaug.transforms.libraries.transformers import ResizeWithin
from gpuaug.transforms.policies.timm import deit_policy
from gpuaug.transforms.step import Step

_SIDE = 16
_CROP = [gpuaug.RandomResizedCrop(_SIDE)]
_COLOUR = [*_CROP, gpuaug.ColorJitter(0.4)]


def configure(parser: argparse.ArgumentParser) -> None:
    """The command has no options."""


def run(options: argparse.Namespace) -> None:
    stages = dict(_STAGES)
    if machine.has_triton():
        # The interpreter needs no GPU, and the host's part is the same. Triton reads this when it
        # is imported, which has not happened yet.
        os.environ["TRITON_INTERPRET"] = "1"
        stages["Triton"] = _triton_backend

    began = perf_counter()
    with tempfile.TemporaryDirectory(prefix="gpuaug-") as folder:
        photos = _Photos(Path(folder))
        for name, stage in stages.items():
            stage_began = perf_counter()
            stage(photos)
            _kept_files()  # Fail at once, and not after all the work.
            print(f"{name:<12}{perf_counter() - stage_began:.1f} s", flush=True)

    print(f"Total       {perf_counter() - began:.1f} s")
    print(f"Processor   {compiling.processor()}. Any other model or feature set compiles anew.")
    for kept_in in sorted({file.parent for file in _kept_files()}):
        print(f"Kept in     {kept_in}")


def _kept_files() -> list[Path]:
    """The machine code of all that has run so far."""
    files = [file for function in compiling.FUNCTIONS for file in function.files()]
    if None in files:
        raise gpuaug.Error(
            "The compiled code cannot be kept. Run this as a user who can write to the package, "
            "or set GPUAUG_CACHE_DIR to a folder that can be written, now and in later runs."
        )
    return [file for file in files if file]


class _Photos:
    """A few made-up photos, as a shard and as a folder, with a cache of their own."""

    def __init__(self, root: Path) -> None:
        self.shard = root / "photos.tar"
        self.folder = root / "photos"
        self.cache = root / "cache"
        # Noise makes a JPEG large enough for a seek index.
        self.pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
        (self.folder / "class").mkdir(parents=True)
        with tarfile.open(self.shard, "w") as shard:
            for key, extension in enumerate(["jpg", "jpg", "png"]):
                path = self.folder / "class" / f"{key}.{extension}"
                Image.fromarray(self.pixels).save(path, quality=95)
                _add(shard, path.name, path.read_bytes())
                _add(shard, f"{key}.cls", b"0")

    def load(self, source: Any, epochs: int = 2, **settings: Any) -> None:
        """Run through a source. The second epoch uses the caches that the first made."""
        usual: dict[str, Any] = {
            "transform": _CROP,
            "device": "cpu",
            "backend": "cpu",
            "cache_dir": self.cache,
            "threads": 1,
            "rank": 0,
            "world_size": 1,
        }
        with gpuaug.Dataset(source, 3, **(usual | settings)) as data:
            for _ in range(epochs):
                list(data)


def _add(shard: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(data)
    shard.addfile(member, io.BytesIO(data))


def _sources(photos: _Photos) -> None:
    photos.load(photos.shard)
    compressed = photos.shard.with_suffix(".tgz")
    compressed.write_bytes(gzip.compress(photos.shard.read_bytes()))
    photos.load(compressed, epochs=1)
    photos.load(gpuaug.ImageFolder(photos.folder))
    photos.load(gpuaug.InMemory([photos.pixels]))


def _decoding(photos: _Photos) -> None:
    photos.load(photos.shard, decode="scaled")
    photos.load(photos.shard, decoded_cache_size="1 MB")
    containers.check_whole(b"")  # The one native part of loading videos, which needs no PyAV.


def _index_command(photos: _Photos) -> None:
    parser = argparse.ArgumentParser()
    index.configure(parser)
    options = parser.parse_args([str(photos.shard), "--seek", f"--cache-dir={photos.cache}"])
    with redirect_stdout(io.StringIO()):
        index.run(options)


def _transforms(photos: _Photos) -> None:
    every_step = gpuaug.Views(
        [[kind(*arguments)] for kind in _exported(Step) for arguments in kind.examples]
    )
    _augment(photos, deit_policy(fill=(0, 0, 0)), "cpu")  # It has an operation that no export has.
    for transform in _CROP, _COLOUR, every_step:
        for dtype in torch.float32, torch.float16, torch.bfloat16:
            for memory_format in torch.contiguous_format, torch.channels_last:
                photos.load(
                    photos.shard, transform=transform, dtype=dtype, memory_format=memory_format
                )
        _augment(photos, transform, "cpu")


def _masks(photos: _Photos) -> None:
    for kind in _exported(Masks):
        kind().sample(2, kind.example_shape, device="cpu", backend="cpu")


def _mixing(photos: _Photos) -> None:
    gpuaug.Mix(1, mixup=1.0)(torch.zeros(2, 3, _SIDE, _SIDE), [0, 0], seed=0, backend="cpu")


def _targets(photos: _Photos) -> None:
    targets = {"seg.png": gpuaug.LabelMap(), "boxes.txt": gpuaug.Boxes()}
    classes = io.BytesIO()
    Image.fromarray(photos.pixels[..., 0]).save(classes, "png")
    path = photos.shard.with_name("targets.tar")
    with tarfile.open(path, "w") as shard:
        _add(shard, "0.jpg", (photos.folder / "class" / "0.jpg").read_bytes())
        _add(shard, "0.pair.jpg", (photos.folder / "class" / "0.jpg").read_bytes())
        _add(shard, "0.seg.png", classes.getvalue())
        _add(shard, "0.boxes.txt", b"8 8 40 40")
    load = partial(photos.load, epochs=1, image="jpg", targets=targets)
    load(path)
    load(path, transform=[*_CROP, gpuaug.PerImage(np.copy, "numpy", moves_pixels=False)])
    load(path, transform=[gpuaug.RandomIoUCrop(), gpuaug.Resize((_SIDE, _SIDE))])
    pair = {"pair.jpg": gpuaug.Paired()}
    load(path, transform=[*_CROP, gpuaug.RandomRotation(30)], targets=targets | pair)


def _shapes(photos: _Photos, **settings: Any) -> None:
    load: Callable[..., None] = partial(photos.load, epochs=1, **settings)
    load(gpuaug.Bucketed(photos.shard, [(_SIDE, _SIDE)]), transform=gpuaug.CropToBucket())
    naflex = [gpuaug.RandomResizedCrop(None), gpuaug.ResizeToPatches(4, 16)]
    load(photos.shard, transform=naflex, layout=gpuaug.Patches(4, length=16))
    load(photos.shard, transform=gpuaug.Resize(None, max_size=_SIDE), layout="list")
    load(photos.shard, transform=ResizeWithin(_SIDE, _SIDE, "bilinear"))
    load(photos.shard, layout=gpuaug.Patches(2, merge=2), image="*")
    resize = gpuaug.RandomShortestSize(_SIDE, 2 * _SIDE, rounding="detr")
    detr = gpuaug.RandomChoice([resize, [resize, gpuaug.RandomSizeCrop(8, _SIDE), resize]])
    load(photos.shard, transform=detr, layout=gpuaug.Padded())


def _exported(base: type) -> list[Any]:
    """The public classes that derive from `base`, so that a new one needs no entry here."""
    public = [getattr(gpuaug, name) for name in gpuaug.__all__]
    return [kind for kind in public if isinstance(kind, type) and issubclass(kind, base)]


def _triton_backend(photos: _Photos) -> None:
    """Compile the backend's host code. Triton compiles the kernels on the GPU that runs them."""
    photos.load(photos.shard, epochs=1, backend="triton")
    photos.load(photos.shard, epochs=1, backend="triton", decode_on="device")
    _augment(photos, _CROP, "triton")
    _shapes(photos, backend="triton", decode_on="device")


def _augment(photos: _Photos, transform: Any, backend: str) -> None:
    augment = gpuaug.Augment(transform, backend=backend)
    image = torch.from_numpy(photos.pixels).permute(2, 0, 1)
    for images in torch.stack([image, image]), [image, image], [photos.pixels]:
        augment(images, seed=0)


# A test checks that these reach every native function of the package.
_STAGES: dict[str, Callable[[_Photos], None]] = {
    "Masks": _masks,  # A short one comes first, to learn early if nothing can be kept.
    "Sources": _sources,
    "Decoding": _decoding,
    "Indexing": _index_command,
    "Transforms": _transforms,
    "Mixing": _mixing,
    "Targets": _targets,
    "Shapes": _shapes,
}
