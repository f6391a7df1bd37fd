"""Show the versions, the device and the decoder, and check the kernels against the CPU."""

import argparse
import io
import os
import platform
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import PackageNotFoundError, version

import numpy as np
import torch
from PIL import Image, features

import gpuaug
from gpuaug import cache, cuda, machine
from gpuaug.decode import libjpeg

_PACKAGES = ("torch", "triton", "numpy", "numba", "simplejpeg", "pillow", "webdataset")
# The CPU rounds to whole levels after each of its two passes, and the cubic can amplify the first.
_TOLERANCE = 1.5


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
    if libjpeg.functions() is None:
        jpeg = "simplejpeg, at half the speed: install Pillow's wheel for its libjpeg-turbo"
    print(f"Decoder     {jpeg}. Other formats: Pillow (with {extras or 'no webp'})")
    print(f"Cache       {cache.folder()}")

    checks: dict[str, Callable[[], tuple[bool, str]]] = {"JPEG": _check_decoder}
    if not machine.has_triton():
        print("Kernels     not checked: Triton is not installed")
    else:
        if device.type != "cuda":
            # Triton reads this when it is imported, which has not happened yet.
            os.environ["TRITON_INTERPRET"] = "1"
            device = torch.device("cpu")
        mode = "in Triton's interpreter" if machine.interpreted() else "compiled"
        print(f"Kernels     {mode}, against the CPU backend")
        for name in "bilinear", "bicubic":
            checks[name.title()] = partial(_check_resize, device, name)
        checks["Masks"] = partial(_check_masks, device)

    failed = [name for name, check in checks.items() if not _report(name, check)]
    if failed:
        raise gpuaug.Error(f"These checks failed: {', '.join(failed)}.")


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "unknown" if package == "triton" and machine.has_triton() else "missing"


def _report(name: str, check: Callable[[], tuple[bool, str]]) -> bool:
    try:
        passed, detail = check()
    except Exception as error:  # A broken driver or compiler is what this command is for.
        passed, detail = False, repr(error)
    print(f"{name:<12}{'ok' if passed else 'FAILED'}: {detail}")
    return passed


def _noise() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    sizes = (375, 500), (90, 61), (1, 1), (200, 333)
    return [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]


def _check_decoder() -> tuple[bool, str]:
    file = io.BytesIO()
    Image.fromarray(_noise()[0]).save(file, "JPEG")
    (batch,) = gpuaug.Dataset(
        gpuaug.InMemory([file.getvalue()]), 1, transform=[], device="cpu", world_size=1
    )
    levels = (255 * batch.images[0]).round().permute(1, 2, 0).numpy()
    error = np.abs(levels - np.asarray(Image.open(file))).max()
    return error <= _TOLERANCE, f"within {error:.0f} levels of Pillow"


def _check_resize(device: torch.device, interpolation: str) -> tuple[bool, str]:
    crop = gpuaug.RandomResizedCrop(96, interpolation=interpolation)
    load = partial(
        gpuaug.Dataset,
        gpuaug.InMemory(_noise()),
        4,
        transform=[crop, gpuaug.RandomHorizontalFlip()],
        world_size=1,
    )
    (kernel,), (host,) = load(device=device, backend="triton"), load(device="cpu", backend="torch")
    error = 255 * float((kernel.images.cpu() - host.images).abs().max())
    return error <= _TOLERANCE, f"within {error:.2f} levels of 255"


def _check_masks(device: torch.device) -> tuple[bool, str]:
    sample = partial(gpuaug.MultiBlockMask().sample, 8, 224)
    kernel, host = sample(device=device, backend="triton"), sample(device="cpu", backend="torch")
    ours, theirs = ([*batch.context_masks, *batch.target_masks] for batch in (kernel, host))
    same = all(torch.equal(a.cpu(), b) for a, b in zip(ours, theirs, strict=True))
    return same, "identical" if same else "the indices differ"
