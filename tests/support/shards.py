"""Builds pictures and archives for tests, and reads them without gpuaug."""

import io
import tarfile

import numpy as np
from PIL import Image

import gpuaug

TRAIN = {
    "transform": [gpuaug.RandomResizedCrop(16), gpuaug.RandomHorizontalFlip()],
    "masks": gpuaug.MultiBlockMask(2, keep=20),
    "shuffle": True,
}


def keys(batches):
    return [key for batch in batches for key in batch.sample_keys]


def picture(seed, height=48, width=64):
    """Smooth colour with grain. No flip or turn maps it onto itself."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(20, 236, (4, 5, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return Image.fromarray(smooth + rng.integers(0, 20, smooth.shape, np.uint8))


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def rgb(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def tar(members, format=tarfile.GNU_FORMAT):
    """`members` are (name, bytes) pairs, or TarInfos without content."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                archive.addfile(info, io.BytesIO(member[1]))
    return file.getvalue()


def photo_members(numbers, bad=()):
    for n in numbers:
        yield f"{n:04d}.cls", b"%d" % n
        yield f"{n:04d}.jpg", b"<html>" if n in bad else encode(picture(n, 40 + n % 7, 64 - n % 11))


def write(path, data):
    path.write_bytes(data)
    return path


def photo_shard(path, numbers, bad=()):
    return write(path, tar(photo_members(numbers, bad)))


def jpegs(paths):
    """The bytes of every .jpg member, by key."""
    found = {}
    for path in paths:
        with tarfile.open(path) as archive:
            for info in archive:
                if info.name.endswith(".jpg"):
                    found[info.name[:-4]] = archive.extractfile(info).read()
    return found


def load(source, batch_size=4, **settings):
    """A Dataset that is quick, in order and on the CPU, unless told otherwise."""
    quick = {"transform": [gpuaug.Resize((16, 16))], "shuffle": False, "device": "cpu"}
    return gpuaug.Dataset(source, batch_size, **(quick | settings))


def samples(source, **settings):
    """(key, label) of each valid row of an epoch."""
    return [
        (key, label)
        for batch in load(source, **settings)
        for key, label, valid in zip(
            batch.sample_keys, batch.labels.tolist(), batch.valid, strict=True
        )
        if valid
    ]


def numbered(numbers):
    return [(f"{n:04d}", n) for n in numbers]
