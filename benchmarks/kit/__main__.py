"""Gather a folder that runs the GPU report on a machine without a network.

    python -m benchmarks.kit [--shards SHARDS] [--wheel NAME] [--output gpu-kit]

Copy the folder there, and run `python3 gpu-kit/run.py`.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import gpuaug
from benchmarks.kit import shards, wheels
from gpuaug.sources.shards.paths import find_shards

ROOT = Path(__file__).parents[2]
MAX_BYTES = 50_000_000
_FOLDERS = "benchmarks", "docs", "examples", "gpuaug", "kernels", "tests"
_FILES = "LICENSE", "README.md", "pyproject.toml"


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def copy_source(folder: Path) -> None:
    """Links become copies, since not every way of moving the kit keeps them."""
    for name in _FOLDERS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in _FILES:
        shutil.copyfile(ROOT / name, folder / name)


def gather(kit: Path, given: Sequence[Path], more_wheels: Sequence[str]) -> None:
    copy_source(kit / "source")
    shutil.copyfile(Path(__file__).with_name("run.py"), kit / "run.py")
    wheels.download([*wheels.needed(ROOT / "pyproject.toml"), *more_wheels], kit / "wheels")
    wheels.download(wheels.PEERS, kit / "wheels", alone=True)
    room = MAX_BYTES - size(kit)
    if room <= 0:
        raise gpuaug.Error(
            f"The wheels bring the kit to {size(kit) / 1e6:.1f} MB, over its limit of "
            f"{MAX_BYTES / 1e6:.0f} MB. Ask for fewer."
        )
    if given:
        print(shards.copy(given, kit / "shards", room))


def build(output: Path, given: Sequence[Path], more_wheels: Sequence[str]) -> None:
    """An earlier kit is replaced only once the new one is whole."""
    if output.exists() and not (output / "source/benchmarks/kit/run.py").exists():
        raise gpuaug.Error(f"{output} exists and is no kit. Choose another --output.")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gpu-kit-", dir=output.parent) as folder:
        kit = Path(folder, "kit")
        gather(kit, given, more_wheels)
        if output.exists():
            shutil.rmtree(output)
        kit.rename(output)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="make gpu-kit", description=__doc__.splitlines()[0])
    parser.add_argument(
        "--shards", help="plain tars with .jpg and .cls, of which what fits goes in"
    )
    parser.add_argument(
        "--wheel", action="append", default=[], metavar="NAME", help="another package, such as av"
    )
    parser.add_argument("--output", type=Path, default="gpu-kit")
    options = parser.parse_args(argv)
    try:
        given = find_shards([options.shards]) if options.shards else []
        build(options.output, given, options.wheel)
    except gpuaug.Error as error:
        sys.exit(str(error))
    except subprocess.CalledProcessError:
        sys.exit("pip could not fetch the wheels for Python 3.12 on x86-64 Linux: see above.")
    print(f"Wrote {options.output}, {size(options.output) / 1e6:.1f} MB.")
    print(f"Copy it to the GPU machine, and run: python3 {options.output.name}/run.py")


if __name__ == "__main__":
    main()
