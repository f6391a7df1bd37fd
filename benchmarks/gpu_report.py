"""Run every GPU test and timing, and write a report.

    python -m benchmarks.gpu_report [PART ...] [--shards SHARDS] [--output FILE] [--rehearse]

A part prints straight into the report, so one that is cut off keeps its output. Parts that are
named replace their own sections only.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import gpuaug
from benchmarks.kit import shards as kit_shards
from benchmarks.report_file import ReportFile
from gpuaug.core.system import cuda
from gpuaug.sources.shards.paths import find_shards

ROOT = Path(__file__).parents[1]
PYTEST = ["-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]

SECONDS = 560  # For all parts together. Starting and stopping must still fit in ten minutes.
STOP_SECONDS = 15  # For a part that is out of time to print what it has found.
SHARD_BYTES = 50_000_000  # The parts take whole epochs, so they get no more of a dataset.
_REHEARSAL_SECONDS = 3600  # Triton's interpreter is slow, and nobody pays for a GPU meanwhile.


class Part(NamedTuple):
    title: str
    arguments: list[str]  # For Python.
    seconds: int  # Its own share. It also gets what earlier parts have left.
    one_thread: bool = False  # With a process for each core, more threads in torch only spin.

    @property
    def name(self) -> str:
        return self.title.lower().replace(" ", "-")


def parts(shards: str | None, rehearse: bool = False) -> list[Part]:
    data = ["--shards", shards] if shards else []
    tests = ["-m", "kernel", "-n", "logical", "--ignore-glob", "*_compile.py"]
    timings = ["benchmarks", "--benchmark-columns=min,median", "--benchmark-max-time=0.3"]
    loaders = ["--batch-size", "250", "--batches", "200", "--seconds", "2", "--rounds", "2"]
    decoding = ["-m", "benchmarks.jpeg_gpu", *data]
    if rehearse:
        loaders.append("--gpu-peers")
        decoding.append("--rehearse")
    return [
        Part("Machine", ["-m", "gpuaug", "doctor"], 120),  # Compiles numba's code, for all parts.
        Part("Main job", [*PYTEST, "-s", "tests/test_main_job.py"], 25),
        Part("Augment", ["-m", "benchmarks.augment"], 15),
        Part("Machine code", ["-m", "benchmarks.machine_code"], 30),
        Part("Tests", [*PYTEST, *tests, "--maxprocesses", "8"], 160, one_thread=True),
        Part("Kernels", [*PYTEST, *timings], 55),
        Part("Decoding", decoding, 65),
        Part("Loaders", ["-m", "benchmarks.loaders", "--verbose", *loaders, *data], 90),
    ]


def run(part: Part, output: BinaryIO, seconds: float, variables: dict[str, str]) -> str:
    """Returns the verdict."""
    environment = os.environ | variables | {"PYTHONUNBUFFERED": "1"}
    if part.one_thread:
        environment["OMP_NUM_THREADS"] = "1"
    process = subprocess.Popen(
        [sys.executable, *part.arguments],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        return "FAILED" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest answers with the failures so far.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        return "FAILED (out of time)"
    finally:
        # Workers that a part leaves behind would slow the next.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def write(
    parts: Sequence[Part], path: Path, spare: float = 0, variables: dict[str, str] | None = None
) -> bool:
    """`spare` seconds, beyond the parts' own, go to the first that needs them."""
    report, passed = ReportFile(path), True
    deadline = time.monotonic() + spare
    end = deadline + sum(part.seconds for part in parts)
    for part in parts:
        began = time.monotonic()
        deadline += part.seconds
        # A part that was slow to stop shortens the last part, and not the next.
        seconds = max(deadline - began, min(part.seconds, end - began))
        with report.begin(part.title) as output:
            verdict = run(part, output, seconds, variables or {})
        passed &= verdict == "passed"
        verdict += f" in {time.monotonic() - began:.0f} s"
        report.end(part.title, verdict)
        print(f"{part.title}: {verdict}", flush=True)
    return passed


def choose(options: argparse.Namespace) -> list[Part]:
    found = parts(options.shards, options.rehearse)
    names = [part.name for part in found]
    if unknown := [name for name in options.parts if name not in names]:
        sys.exit(f"There is no part {unknown[0]!r}. The parts are {', '.join(names)}.")
    if options.rehearse:
        # Its figures must never pass for a GPU's.
        found = [part._replace(title=f"{part.title} (rehearsed on the CPU)") for part in found]
    wanted = options.parts or names
    return [part for name, part in zip(names, found, strict=True) if name in wanted]


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    names = ", ".join(part.name for part in parts(None))
    parser = argparse.ArgumentParser(prog="gpu-report", description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {names} (default: all)")
    parser.add_argument("--shards", help="real photos, as plain tars (default: synthetic)")
    parser.add_argument("--output", type=Path, default="gpu-report.md")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, as far as it goes")
    options = parser.parse_intermixed_args(argv)
    if options.shards:
        options.shards = str(Path(options.shards).expanduser().absolute())
    return options


def sample(shards: str, folder: Path) -> str:
    """The shards, or a copy of their start in `folder` if they are large."""
    paths = list(map(Path, find_shards([shards])))
    if sum(path.stat().st_size for path in paths) <= SHARD_BYTES:
        return shards
    print(kit_shards.copy(paths, folder, SHARD_BYTES), flush=True)
    return str(folder)


def make_report(options: argparse.Namespace, scratch: Path) -> bool:
    variables = {"CUDA_VISIBLE_DEVICES": ""} if options.rehearse else {}
    if options.shards:
        options.shards = sample(options.shards, scratch / "shards")
        variables["GPUAUG_TEST_SHARDS"] = options.shards
    chosen = choose(options)
    seconds = _REHEARSAL_SECONDS if options.rehearse else SECONDS
    spare = seconds - sum(part.seconds for part in chosen)
    if not options.parts:
        options.output.unlink(missing_ok=True)
    return write(chosen, options.output, spare, variables)


def main(argv: Sequence[str] | None = None) -> None:
    options = parse(argv)
    if not options.rehearse and not cuda.gpu_count():
        sys.exit("torch finds no GPU, so there is nothing to report. --rehearse runs without one.")
    # A part is in a session of its own, which these signals miss: `run` must get to end it.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Else nohup asks it to go on.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            passed = make_report(options, Path(scratch))
    except KeyboardInterrupt:
        sys.exit(f"Stopped. What ran is in {options.output}.")
    except (gpuaug.Error, OSError) as error:
        sys.exit(str(error))
    if not passed:
        sys.exit(f"A part failed: see {options.output}.")
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
