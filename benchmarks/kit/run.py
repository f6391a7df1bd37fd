"""The kit's one command: `python3 gpu-kit/run.py`, with the options of the GPU report.

It needs no network and no pip. It writes the report, and all else into the kit's `work` folder.
This file lies at the top of the kit, and imports only the standard library.
"""

import os
import platform
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

PYTHON = "3.12"
# What the machine must have, and the names by which they are imported.
ASSUMED = {
    "numba": "numba",
    "pillow": "PIL",
    "pytest": "pytest",
    "timm": "timm",
    "torch": "torch",
    "torchvision": "torchvision",
    "triton": "triton",
}
_CACHES = {
    "CUDA_CACHE_PATH": "cuda",
    "GPUAUG_CACHE_DIR": "gpuaug",
    "NUMBA_CACHE_DIR": "numba",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "XDG_CACHE_HOME": "other",
}


def check_machine() -> None:
    version = "{}.{}".format(*sys.version_info)
    found = f"Python {version} on {platform.machine()} {platform.system()}"
    wanted = f"Python {PYTHON} on x86_64 Linux"
    if found != wanted:
        sys.exit(f"The kit's wheels are for {wanted}, and this is {found}.")
    if missing := [name for name, module in ASSUMED.items() if not find_spec(module)]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}, which the kit does not carry.")


def unpack(wheels: Path, site: Path) -> None:
    """Once, and whole or not at all."""
    if site.exists():
        return
    site.parent.mkdir(exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=site.parent))
    for wheel in wheels.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(partial)
    partial.rename(site)


def environment(kit: Path) -> dict[str, str]:
    paths = [str(kit / "source"), str(kit / "work/site"), os.environ.get("PYTHONPATH")]
    caches = {name: str(kit / "work" / folder) for name, folder in _CACHES.items()}
    own = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HF_HUB_OFFLINE": "1"}
    return os.environ | caches | own


def main() -> None:
    kit = Path(__file__).resolve().parent
    if not (kit / "wheels").is_dir():
        sys.exit(f"{kit} is no kit. `make gpu-kit` gathers one, with a copy of this command.")
    check_machine()
    try:
        unpack(kit / "wheels", kit / "work/site")
    except (OSError, zipfile.BadZipFile) as error:
        sys.exit(f"Cannot unpack the wheels ({error}). Copy the whole kit to a writable folder.")
    shards = ["--shards", str(kit / "shards")] if (kit / "shards").is_dir() else []
    # With -P, a checkout in the current folder cannot hide the kit's source.
    report = [sys.executable, "-P", "-m", "benchmarks.gpu_report", *shards, *sys.argv[1:]]
    os.execve(sys.executable, report, environment(kit))


if __name__ == "__main__":
    main()
