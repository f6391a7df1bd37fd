"""Run every GPU test and timing, and write a report.

    python -m benchmarks.gpu_report [--shards SHARDS] [--output gpu-report.md]

Each part has a time limit, and the report is rewritten after each, so a cut run still leaves one.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpuaug import cuda

ROOT = Path(__file__).parents[1]
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]


class Part(NamedTuple):
    title: str
    arguments: list[str]  # For Python.
    seconds: int


def parts(shards: str | None) -> list[Part]:
    data = ["--shards", str(Path(shards).absolute())] if shards else []
    tests = ["-m", "kernel", "-n", "logical", "--ignore-glob", "*_compile.py"]
    timings = ["benchmarks", "--benchmark-columns=min,median", "--benchmark-max-time=0.3"]
    loaders = ["--batch-size", "250", "--batches", "20", "--rounds", "2", *data]
    return [
        Part("Machine", ["-m", "gpuaug", "doctor"], 50),
        Part("Tests", [*PYTEST, *tests, "--maxprocesses", "8"], 190),
        Part("Machine code", ["-m", "benchmarks.machine_code"], 30),
        Part("Kernels", [*PYTEST, *timings], 95),
        Part("Loaders", ["-m", "benchmarks.loaders", *loaders], 110),
    ]


def run(part: Part) -> tuple[str, str]:
    """The verdict and the output."""
    with subprocess.Popen(
        [sys.executable, *part.arguments],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=part.seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return "FAILED (out of time)", process.communicate()[0]
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return "FAILED" if process.returncode else "passed", output


def write(parts: Sequence[Part], path: Path) -> bool:
    report, passed = f"# gpuaug GPU report, {time.strftime('%Y-%m-%d')}\n", True
    for part in parts:
        began = time.monotonic()
        verdict, output = run(part)
        heading = f"{part.title}: {verdict} in {time.monotonic() - began:.0f} s"
        print(heading, flush=True)
        report += f"\n## {heading}\n\n```\n{output.strip()}\n```\n"
        path.write_text(report)
        passed &= verdict == "passed"
    return passed


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shards", help="real photos for the loaders (default: synthetic)")
    parser.add_argument("--output", type=Path, default="gpu-report.md")
    options = parser.parse_args(argv)
    if not cuda.gpu_count():
        sys.exit("torch finds no GPU, so there is nothing to report. `make test` runs without one.")
    if not write(parts(options.shards), options.output):
        sys.exit(f"A part failed: see {options.output}.")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
