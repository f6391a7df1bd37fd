"""Images that are already in memory as a source."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.record import Raster, Record
from gpuaug.pixels.arrays import held_image
from gpuaug.pixels.rgb import to_rgb
from gpuaug.sources.base import Contents, Source


class InMemory(Source):
    """Images that are already in memory, as the source of a `Dataset`.

        source = gpuaug.InMemory(torch.zeros(100, 3, 32, 32, dtype=torch.uint8), range(100))
        data = gpuaug.Dataset(source, 16)

    Args:
        images: A list of tensors, arrays, Pillow images or encoded files' bytes, of any
            sizes, or a batch as one tensor or array. Those on the CPU are not copied.
        labels: A whole number for each image, if they have labels: of shape [N] or [N, 1].
        keys: A name for each image. The default is "0", "1" and so on.
    """

    _pillow_images: Mapping[int, Image.Image] = {}  # By number, those that exceed their RGB.

    def __init__(
        self, images: Any, labels: Any = None, *, keys: Sequence[str] | None = None
    ) -> None:
        shape = tuple(getattr(images, "shape", ()))
        # Three dimensions are a batch of grey images, unless they look like one in colour.
        batch = len(shape) == 4 or (len(shape) == 3 and 3 not in (shape[0], shape[2]))
        if not (batch or isinstance(images, Sequence)):
            found = list(shape) if shape else type(images)
            raise SettingsError(f"images must be a list or a batch of images, not {found}.")
        self._images = [_stored(image, f"images[{i}]") for i, image in enumerate(images)]
        self._pillow_images = {
            i: images[i]
            for i, held in enumerate(self._images)
            if isinstance(held, Raster)
            and isinstance(images[i], Image.Image)
            and _exceeds_rgb(held)
        }
        self._labels = None if labels is None else checks.items(labels)
        self._keys = [str(key) for key in (range(len(images)) if keys is None else keys)]
        for name, values in ("labels", self._labels), ("keys", self._keys):
            if values is not None and len(values) != len(images):
                raise SettingsError(f"There are {len(images)} images but {len(values)} {name}.")

    def __str__(self) -> str:
        return "memory"

    def __repr__(self) -> str:
        labels = "no labels" if self._labels is None else "with labels"
        return f"<{type(self).__name__}: {len(self._images):,} images, {labels}>"

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, number: int) -> Any:
        """(image, label), or without labels the image. It is an [H, W, 3] array, or bytes.

        One with more depth, transparency or an EXIF orientation keeps that, as the Pillow image
        that it was or as an [H, W, C] array.
        """
        held = self._images[number]
        if not (isinstance(held, Raster) and _exceeds_rgb(held)):
            image = _plain(held)
        elif (place := number % len(self)) in self._pillow_images:
            image = self._pillow_images[place]
        else:
            image = held.values if held.alpha is None else np.dstack([held.values, held.alpha])
        return image if self._labels is None else (image, self._labels[number])

    def scan(self) -> Contents:
        sizes = [len(image) if isinstance(image, bytes) else image.shape for image in self._images]
        digest = hashlib.sha256(ascii((self._keys, sizes)).encode()).hexdigest()[:16]
        return Contents([len(self._images)], digest, [])

    def read(self, number: int) -> Record:
        members = {"image": self._images[number]}
        if self._labels is not None:
            members["cls"] = self._labels[number]
        return _MemoryRecord(
            str(self), self._keys[number], tuple(members), dict(enumerate(members.values()))
        )


class _MemoryRecord(Record):
    """The decoder gets the image through `read`, with the depth and alpha that ToRGB needs."""

    def __getitem__(self, name: str) -> Any:
        return _plain(super().__getitem__(name))


def _exceeds_rgb(held: Raster) -> bool:
    """Whether its 8-bit RGB would lack something that ToRGB or `exif` acts on."""
    is_deep = held.values.dtype != np.uint8 or bool(held.narrowed)
    is_transparent = held.alpha is not None and bool(held.alpha.min() < 255)
    return is_deep or is_transparent or bool(held.left_out) or held.orientation != 1


def _plain(member: Any) -> Any:
    return to_rgb(member) if isinstance(member, Raster) else member


def _stored(image: Any, name: str) -> Any:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    try:
        return held_image(image, name)
    except Fault as fault:
        raise SettingsError(f"{name} {fault.problem}. {fault.advice}.") from None
