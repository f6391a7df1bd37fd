"""Show the versions, the device and the decoder, and check the kernels against the CPU."""

import argparse
import os
import platform
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import PackageNotFoundError, version

import torch
from PIL import features

import gpuaug
from gpuaug.cli import self_checks
from gpuaug.cli.self_checks import Finding
from gpuaug.core.system import cache, cuda, machine, toolchain
from gpuaug.decode.jpeg import libjpeg_check
from gpuaug.pipeline import decode_choice

_PACKAGES = ("torch", "triton", "numpy", "numba", "simplejpeg", "pillow", "webdataset")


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

    checks: dict[str, Callable[[], Finding]] = {"JPEG": self_checks.decoder}
    if not machine.has_triton():
        print("Kernels     not checked: Triton is not installed")
    elif device.type == "cuda" and (lack := toolchain.lack()):
        checks["Compiler"] = lambda: Finding(False, f"{lack}.")
    else:
        if device.type != "cuda":
            # Triton reads this when it is imported, which has not happened yet.
            os.environ["TRITON_INTERPRET"] = "1"
            device = torch.device("cpu")
        mode = "in Triton's interpreter" if machine.interpreted() else "compiled"
        print(f"Kernels     {mode}, against the CPU backend")
        checks |= {name: partial(check, device) for name, check in self_checks.KERNELS.items()}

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


def _report(name: str, check: Callable[[], Finding]) -> bool:
    try:
        verdict = check()
    except Exception as error:  # A broken driver or compiler is what this command is for.
        verdict = Finding(False, repr(error))
    print(f"{name:<12}{'ok' if verdict.passed else 'FAILED'}: {verdict.detail}", flush=True)
    return verdict.passed
