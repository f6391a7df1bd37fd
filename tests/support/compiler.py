"""Compiles the kernels for GPUs that are not there, through their real launchers.

    python -m tests.support.compiler MODULE [--targets ...] [--cases ...] [--file MUTANT]

It prints a report as JSON. `compile_cases` says what is launched for each module of kernels.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tests.support import mutants

# Triton's backend, the architecture, and the threads of a warp.
TARGETS = {
    "sm_75": ("cuda", 75, 32),
    "sm_80": ("cuda", 80, 32),
    "sm_90": ("cuda", 90, 32),
    "sm_100": ("cuda", 100, 32),
    "gfx942": ("hip", "gfx942", 64),
}

Usage = dict[str, Any]  # What one kernel of one case takes on one target: see `stand_in.measure`.


def compile_kernels(
    module: str, *, targets: Sequence[str] = (), cases: Sequence[str] = (), file: Path | None = None
) -> list[Usage]:
    """The report for a module of `gpuaug.kernels`, or for a changed copy of it in `file`.

    It takes another process, because Triton chooses between compiling and interpreting at import,
    and because the stand-in driver replaces the real one.
    """
    command = [sys.executable, "-m", "tests.support.compiler", module]
    if targets:
        command += ["--targets", *targets]
    if cases:
        command += ["--cases", *cases]
    if file:
        command += ["--file", str(file)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, f"{module} does not compile: {done.stderr[-3000:]}"
    return json.loads(done.stdout)


def main() -> None:
    os.environ.pop("TRITON_INTERPRET", None)  # Before Triton is imported.
    from tests.support import stand_in
    from tests.support.compile_cases import CASES

    parser = argparse.ArgumentParser()
    parser.add_argument("module", choices=CASES)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--file")
    options = parser.parse_args()

    driver = stand_in.install()
    if options.file:
        module = mutants.load(options.file)
    else:
        module = importlib.import_module(f"gpuaug.kernels.{options.module}")
    cases = CASES[options.module]
    report = []
    for target in options.targets:
        driver.choose(*TARGETS[target])
        for case in options.cases or cases:
            usages = stand_in.measure(driver, module, cases[case])
            report += [{"target": target, "case": case, **usage} for usage in usages]
    print(json.dumps(report))


if __name__ == "__main__":
    main()
