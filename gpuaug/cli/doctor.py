"""Show the versions, the device and the decoder, and check the kernels against the CPU."""

import argparse
import io
import os
import platform
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, features

import gpuaug
from gpuaug.core.system import cache, cuda, machine, toolchain
from gpuaug.core.values.geometry import Pixels
from gpuaug.decode.jpeg import libjpeg_check
from gpuaug.masks.base import Masks
from gpuaug.pipeline import decode_choice, jpeg_self_test

_PACKAGES = ("torch", "triton", "numpy", "numba", "simplejpeg", "pillow", "webdataset")

# The CPU rounds to whole levels after each of its two passes, and the cubic can amplify the first.
_TOLERANCE = 1.5


class _CheckResult(NamedTuple):
    passed: bool
    detail: str


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:0 (default: a GPU if there is one)")


def run(options: argparse.Namespace) -> None:
    device = machine.device(options.device)
    print(f"gpuaug      {gpuaug.__version__}, Python {platform.python_version()}, {sys.platform}")
    print(f"Packages    {', '.join(f'{name} {_version(name)}' for name in _PACKAGES)}")
    print(f"Device      {cuda.describe(device)}, backend {machine.backend('auto', device)}")
    print(f"CPU         {machine.threads()} threads, {torch.backends.cpu.get_cpu_capability()}")
    extras = ", ".join(name for name in ("webp", "avif") if name in features.get_supported())
    jpeg = f"Pillow's libjpeg-turbo {features.version('libjpeg_turbo')}, called directly"
    if problem := libjpeg_check.verdict().problem:
        jpeg = f"simplejpeg, at half the speed. libjpeg is not called directly, because {problem}"
    print(f"Decoder     {jpeg}. Other formats: Pillow (with {extras or 'no webp'})")
    print(f"JPEGs       {_decoding(device)}")
    print(f"Cache       {cache.folder()}")

    checks: dict[str, Callable[[], _CheckResult]] = {"JPEG": _decoder}
    if not machine.has_triton():
        print("Kernels     not checked: Triton is not installed")
    elif device.type == "cuda" and (lack := toolchain.lack()):
        checks["Compiler"] = lambda: _CheckResult(False, f"{lack}.")
    else:
        if device.type != "cuda":
            # Triton reads this when it is imported, which has not happened yet.
            os.environ["TRITON_INTERPRET"] = "1"
            device = torch.device("cpu")
        mode = "in Triton's interpreter" if machine.interpreted() else "compiled"
        print(f"Kernels     {mode}, against the CPU backend")
        checks |= {name: partial(check, device) for name, check in KERNELS.items()}

    failed = [name for name, check in checks.items() if not _report(name, check)]
    if failed:
        raise gpuaug.Error(f"These checks failed: {', '.join(failed)}.")


def _decoding(device: torch.device) -> str:
    """What decode_on="auto" can do here. The self-test follows among the checks."""
    if machine.backend("auto", device) != "triton":
        return "on the host, since there is no GPU that Triton can use"
    if shortage := decode_choice.memory_shortage(device):
        return f"on the host, since {shortage}"
    return "on the host at first, and on the GPU if the loop waits and that is faster"


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "unknown" if package == "triton" and machine.has_triton() else "missing"


def _report(name: str, check: Callable[[], _CheckResult]) -> bool:
    try:
        result = check()
    except Exception as error:  # A broken driver or compiler is what this command is for.
        result = _CheckResult(False, repr(error))
    print(f"{name:<12}{'ok' if result.passed else 'FAILED'}: {result.detail}", flush=True)
    return result.passed


def _decoder() -> _CheckResult:
    file = io.BytesIO()
    Image.fromarray(_noise()[0]).save(file, "JPEG")
    images = _load([file.getvalue()], [], device="cpu")
    levels = (255 * images[0]).round().permute(1, 2, 0).numpy()
    error = np.abs(levels - np.asarray(Image.open(file))).max()
    return _CheckResult(error <= _TOLERANCE, f"within {error:.0f} levels of Pillow")


def _pixels(steps: Sequence[Any], device: torch.device) -> _CheckResult:
    kernel = _load(_noise(), steps, device=device, backend="triton")
    host = _load(_noise(), steps, device="cpu", backend="cpu")
    error = 255 * float((kernel - host).abs().max())
    return _CheckResult(error <= _TOLERANCE, f"within {error:.2f} levels of 255")


def _layout(steps: Sequence[Any], layout: Any, device: torch.device) -> _CheckResult:
    images = [_noise()[0][:height, :width] for height, width in ((45, 21), (20, 50))]
    kernel = _batch(images, steps, layout=layout, device=device, backend="triton")
    host = _batch(images, steps, layout=layout, device="cpu", backend="cpu")
    if isinstance(layout, gpuaug.Padded) and not _same(kernel.pixel_mask, host.pixel_mask):
        return _CheckResult(False, "pixel_mask differs")
    pairs = zip(kernel.images, host.images, strict=True)
    error = 255 * float(torch.stack([(a.cpu() - b).abs().max() for a, b in pairs]).max())
    return _CheckResult(error <= _TOLERANCE, f"within {error:.2f} levels of 255")


def _masks(masks: Masks, size: int | tuple[int, ...], device: torch.device) -> _CheckResult:
    kernel = masks.sample(4, size, device=device, backend="triton")
    host = masks.sample(4, size, device="cpu", backend="cpu")
    differing = [name for name in host if not _same(kernel[name], host[name])]
    return _CheckResult(
        not differing, f"{', '.join(differing)} differ" if differing else "identical"
    )


def _mixing(device: torch.device) -> _CheckResult:
    mix = gpuaug.Mix(8, mixup=0.8, cutmix=1.0, smoothing=0.1)
    images = torch.rand(8, 3, 24, 40, generator=torch.Generator().manual_seed(0), device="cpu")
    kernel = mix(images.to(device), range(8), seed=0, backend="triton")
    host = mix(images, range(8), seed=0, backend="cpu")
    error = max(float((a.cpu() - b).abs().max()) for a, b in zip(kernel, host, strict=True))
    return _CheckResult(error <= 1e-6, f"within {error:.0e}")


def _jpegs(device: torch.device) -> _CheckResult:
    problem = jpeg_self_test.difference(device)
    return _CheckResult(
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
KERNELS: dict[str, Callable[[torch.device], _CheckResult]] = {
    "Bilinear": partial(_pixels, _resized("bilinear")),
    "Bicubic": partial(_pixels, _resized("bicubic")),
    "Colour": partial(_pixels, _RECOLOURED),
    "Policies": partial(_pixels, _RETOUCHED),
    "Box": partial(_pixels, _resized("box")),
    "List": partial(_layout, _RETOUCHED[1:], "list"),
    "Padded": partial(_layout, _RECOLOURED[1:], gpuaug.Padded(64, fill=114, center=True)),
    "Patched": partial(_layout, [gpuaug.ResizeToPatches(8, 16)], gpuaug.Patches(8, length=16)),
    "Merged": partial(
        _layout,
        [gpuaug.ResizeToArea(3136, multiple=28, interpolation="bilinear")],
        gpuaug.Patches(14, merge=2, frames=2),
    ),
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


def _batch(images: Sequence[Any], steps: Sequence[Any], **where: Any) -> Any:
    source = gpuaug.InMemory(images)
    (batch,) = gpuaug.Dataset(source, len(images), transform=steps, world_size=1, **where)
    return batch


def _load(images: Sequence[Any], steps: Sequence[Any], **where: Any) -> torch.Tensor:
    loaded: torch.Tensor = _batch(images, steps, **where).images.cpu()
    return loaded


def _same(kernel: Any, host: Any) -> bool:
    if isinstance(host, list):
        return len(kernel) == len(host) and all(map(_same, kernel, host))
    return torch.equal(kernel.cpu(), host) if isinstance(host, torch.Tensor) else kernel == host
