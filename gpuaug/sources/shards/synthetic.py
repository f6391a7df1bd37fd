"""Writes shards of made-up photos, for demos and tests on machines without a dataset."""

import colorsys
import io
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from gpuaug.core import checks
from gpuaug.core.errors import Error
from gpuaug.core.progress import progress
from gpuaug.core.system import cache, machine

_MAX_COUNT = 10**9  # Of samples, and of classes.
_MAX_SHARDS = 100_000
_STYLE = 1  # Part of the file names: raise it when the pictures change.
# ImageNet's commonest sizes as (width, height), and roughly their shares.
_SIZES = [(500, 375), (500, 333), (375, 500), (333, 500), (500, 500), (320, 240), (800, 600)]
_SHARES = [0.42, 0.2, 0.12, 0.08, 0.05, 0.07, 0.06]
_FULL_CHROMA_SHARE = 0.75  # Most of ImageNet is 4:4:4.
_QUALITY = 92


def synthetic_shards(
    folder: str | os.PathLike[str] | None = None,
    *,
    samples: int = 512,
    shards: int = 4,
    classes: int = 10,
    seed: int = 0,
) -> list[Path]:
    """Write shards of made-up JPEGs, unless they are there already, and return their paths.

        data = gpuaug.Dataset(gpuaug.synthetic_shards(), 64)

    The pictures have ImageNet's sizes and bytes. Each is a landscape with shapes in it, whose
    colour and corners give the label.

    Args:
        folder: Where to write them. The default is a folder in gpuaug's cache.
        samples: How many pictures there are in all.
        shards: How many files they are divided into.
        classes: How many different labels there are.
        seed: Another seed gives other pictures.
    """
    checks.integer("samples", samples, 1, _MAX_COUNT)
    checks.integer("shards", shards, 1, _MAX_SHARDS)
    checks.integer("classes", classes, 1, _MAX_COUNT)
    where = cache.folder() / "synthetic" if folder is None else Path(folder).expanduser()
    cache_dir = where.parent if folder is None else None
    stem = f"synthetic{_STYLE}-n{samples}-c{classes}-s{checks.seed(seed)}"
    paths = [where / f"{stem}-{i:04d}-of-{shards:04d}.tar" for i in range(shards)]
    missing = [i for i, path in enumerate(paths) if not path.exists()]
    if not missing:
        return paths

    from webdataset import TarWriter

    pool = ThreadPoolExecutor(machine.threads())
    try:
        for i in progress(missing, "Writing shards", "shard"):
            numbers = range(i * samples // shards, (i + 1) * samples // shards)
            with (
                cache.writing(paths[i], cache_dir=cache_dir) as file,
                TarWriter(file, encoder=False, mtime=0) as out,
            ):
                for sample in pool.map(partial(_sample, classes, seed), numbers):
                    out.write(sample)
    except OSError as error:
        raise Error(f"Cannot write synthetic shards to {where}: {error.strerror}.") from error
    finally:
        pool.shutdown(cancel_futures=True)
    return paths


def _sample(classes: int, seed: int, number: int) -> dict[str, str | bytes]:
    rng = np.random.default_rng([seed, number])
    label = int(rng.integers(classes))
    width, height = _SIZES[rng.choice(len(_SIZES), p=_SHARES)]
    scene = _landscape(rng, width, height)
    _add_shapes(rng, scene, label, classes)
    file = io.BytesIO()
    subsampling = "4:4:4" if rng.random() < _FULL_CHROMA_SHARE else "4:2:0"
    _add_texture(rng, scene).save(file, "JPEG", quality=_QUALITY, subsampling=subsampling)
    return {"__key__": f"{number:08d}", "cls": b"%d" % label, "jpg": file.getvalue()}


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _landscape(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    sky = [[_colour(rng.uniform(0.53, 0.63), 0.5, 0.85)], [_colour(rng.random(), 0.15, 0.95)]]
    scene = Image.fromarray(np.array(sky, np.uint8)).resize((width, height))
    draw = ImageDraw.Draw(scene)
    hue = rng.uniform(0.08, 0.35)
    x = np.linspace(0, width, 48)
    for depth in (0.4, 0.55, 0.75):
        y = height * (depth + rng.normal(0, 0.012, len(x)).cumsum())
        ridge = [(0, height), *zip(x, y, strict=True), (width, height)]
        draw.polygon(ridge, _colour(hue + rng.normal(0, 0.03), 0.55 * depth, 0.95 - 0.7 * depth))
    return scene


def _add_shapes(rng: np.random.Generator, scene: Image.Image, label: int, classes: int) -> None:
    """Several, spread out, so that most crops show one."""
    draw = ImageDraw.Draw(scene)
    for _ in range(rng.integers(4, 8)):
        x, y = rng.uniform(0.1, 0.9, 2) * scene.size
        radius = rng.uniform(0.07, 0.17) * min(scene.size)
        fill = _colour(label / classes, rng.uniform(0.75, 0.95), rng.uniform(0.75, 0.95))
        draw.regular_polygon((x, y, radius), 3 + label % 5, rng.uniform(0, 360), fill)


def _add_texture(rng: np.random.Generator, scene: Image.Image) -> Image.Image:
    """Detail at every scale, which is what makes a photo costly to store and to decode."""
    width, height = scene.size
    pixels = np.asarray(scene, np.float32)
    for cell, strength in (48, 9.0), (12, 6.0), (3, 5.0):
        coarse = rng.standard_normal((height // cell + 2, width // cell + 2), np.float32)
        shade = Image.fromarray(coarse).resize(scene.size, Image.Resampling.BILINEAR)
        pixels += strength * np.asarray(shade)[..., None]
    pixels += rng.uniform(2, 8) * rng.standard_normal((height, width, 3), np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
