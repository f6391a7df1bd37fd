"""Fetches the packages that gpuaug and its report need, and that a GPU machine may lack."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from benchmarks.kit.run import ASSUMED, PYTHON

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest installs it.

# What the assumed packages bring along. A copy in the kit would hide the machine's own.
_THEIR_NEEDS = {
    *("fsspec", "typing-extensions"),  # torch's
    *("llvmlite", "numpy"),  # numba's
    *("pyyaml", "tqdm"),  # timm's
    *("iniconfig", "packaging", "pluggy", "pygments"),  # pytest's
}
ON_THE_MACHINE = {*ASSUMED, *_THEIR_NEEDS}

_FOR_THE_REPORT = "pytest-benchmark", "pytest-xdist"
# They need only what is on the machine beside these, and resolving that would download torch.
PEERS = "kornia", "kornia-rs", "triton-augment"
_MARKERS = {"python_version": PYTHON, "sys_platform": "linux"}
# pip takes a glibc's number literally, so each is named. These run on glibc 2.28 and later.
_PLATFORMS = [f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 29)] + ["manylinux2014_x86_64"]


def needed(pyproject: Path) -> list[str]:
    """Without their markers, which pip would judge by the Python that runs it."""
    dependencies = tomllib.loads(pyproject.read_text())["project"]["dependencies"]
    return [
        f"{requirement.name}{requirement.specifier}"
        for requirement in map(Requirement, [*dependencies, *_FOR_THE_REPORT])
        if canonicalize_name(requirement.name) not in ON_THE_MACHINE
        and (requirement.marker is None or requirement.marker.evaluate(_MARKERS))
    ]


def download(requirements: Sequence[str], folder: Path, *, alone: bool = False) -> None:
    """These and, unless `alone`, all that they need, except what is on the machine."""
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder)]
    command += ["--only-binary=:all:", "--implementation=cp", f"--python-version={PYTHON}"]
    command += [f"--platform={platform}" for platform in _PLATFORMS]
    if alone:
        command.append("--no-deps")
    subprocess.run([*command, *requirements], check=True)
    for wheel in folder.glob("*.whl"):
        if parse_wheel_filename(wheel.name)[0] in ON_THE_MACHINE:
            wheel.unlink()
