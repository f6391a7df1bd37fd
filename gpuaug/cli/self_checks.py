"""What `gpuaug doctor` checks: the decoder against Pillow, and each kernel against the CPU."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

import gpuaug
from gpuaug.core.values.geometry import Pixels
from gpuaug.masks.base import Masks
from gpuaug.pipeline import jpeg_self_test

# The CPU rounds to whole levels after each of its two passes, and the cubic can amplify the first.
_TOLERANCE = 1.5


class Finding(NamedTuple):
    passed: bool
    detail: str


def decoder() -> Finding:
    file = io.BytesIO()
    Image.fromarray(_noise()[0]).save(file, "JPEG")
    images = _load([file.getvalue()], [], device="cpu")
    levels = (255 * images[0]).round().permute(1, 2, 0).numpy()
    error = np.abs(levels - np.asarray(Image.open(file))).max()
    return Finding(error <= _TOLERANCE, f"within {error:.0f} levels of Pillow")


def _pixels(steps: Sequence[Any], device: torch.device) -> Finding:
    kernel = _load(_noise(), steps, device=device, backend="triton")
    host = _load(_noise(), steps, device="cpu", backend="cpu")
    error = 255 * float((kernel - host).abs().max())
    return Finding(error <= _TOLERANCE, f"within {error:.2f} levels of 255")


def _masks(masks: Masks, size: int | tuple[int, ...], device: torch.device) -> Finding:
    kernel = masks.sample(4, size, device=device, backend="triton")
    host = masks.sample(4, size, device="cpu", backend="cpu")
    differing = [name for name in host if not _same(kernel[name], host[name])]
    return Finding(not differing, f"{', '.join(differing)} differ" if differing else "identical")


def _mixing(device: torch.device) -> Finding:
    mix = gpuaug.Mix(8, mixup=0.8, cutmix=1.0, smoothing=0.1)
    images = torch.rand(8, 3, 24, 40, generator=torch.Generator().manual_seed(0), device="cpu")
    kernel = mix(images.to(device), range(8), seed=0, backend="triton")
    host = mix(images, range(8), seed=0, backend="cpu")
    error = max(float((a.cpu() - b).abs().max()) for a, b in zip(kernel, host, strict=True))
    return Finding(error <= 1e-6, f"within {error:.0e}")


def _jpegs(device: torch.device) -> Finding:
    problem = jpeg_self_test.difference(device)
    return Finding(
        not problem, problem or "JPEGs are identical to the host's, and a damaged one is noticed"
    )


def _resized(interpolation: str) -> list[Any]:
    crop = gpuaug.RandomResizedCrop(96, interpolation=interpolation)
    return [crop, gpuaug.RandomHorizontalFlip()]


# Nothing is resized, since colour steps would amplify the CPU's rounding of that.
_RECOLOURED = [
    gpuaug.CenterCrop(48),
    gpuaug.RandomSolarize(128),
    gpuaug.ColorJitter(0.4, 0.4, 0.2, 0.1),
    gpuaug.GaussianBlur(3),
]
_RETOUCHED = [
    gpuaug.CenterCrop(48),
    gpuaug.RandomEqualize(p=1),
    gpuaug.RandomRotation(20, "bilinear"),
    gpuaug.RandomErasing(p=1, value="random"),
]

# A test checks that these launch every kernel in kernels/.
KERNELS: dict[str, Callable[[torch.device], Finding]] = {
    "Bilinear": partial(_pixels, _resized("bilinear")),
    "Bicubic": partial(_pixels, _resized("bicubic")),
    "Colour": partial(_pixels, _RECOLOURED),
    "Policies": partial(_pixels, _RETOUCHED),
    "Mixing": _mixing,
    "Decoding": _jpegs,
    "Masks": partial(_masks, gpuaug.MultiBlockMask(), 224),
    "Patches": partial(_masks, gpuaug.RandomPatchMask(), 224),
    "Blockwise": partial(_masks, gpuaug.BlockwiseMask(), 224),
    "Tubes": partial(_masks, gpuaug.TubeMask(), (4, 224, 224)),
}


def _noise() -> list[Pixels]:
    rng = np.random.default_rng(0)
    sizes = (375, 500), (90, 61), (1, 1), (200, 333)
    return [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


def _load(images: Sequence[Any], steps: Sequence[Any], **where: Any) -> torch.Tensor:
    source = gpuaug.InMemory(images)
    (batch,) = gpuaug.Dataset(source, len(images), transform=steps, world_size=1, **where)
    loaded: torch.Tensor = batch.images.cpu()
    return loaded


def _same(kernel: Any, host: Any) -> bool:
    if isinstance(host, list):
        return len(kernel) == len(host) and all(map(_same, kernel, host))
    return torch.equal(kernel.cpu(), host) if isinstance(host, torch.Tensor) else kernel == host
