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
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from tests.support import mutants
from tests.support.paths import ROOT

# Triton's backend, the architecture, and the threads of a warp.
TARGETS = {
    "sm_75": ("cuda", 75, 32),
    "sm_80": ("cuda", 80, 32),
    "sm_86": ("cuda", 86, 32),
    "sm_89": ("cuda", 89, 32),
    "sm_90": ("cuda", 90, 32),
    "sm_100": ("cuda", 100, 32),
    "sm_120": ("cuda", 120, 32),
    "gfx942": ("hip", "gfx942", 64),
}

Usage = dict[str, Any]  # What one kernel of one case takes on one target: see `stand_in.measure`.


class Compiler:
    """A process that compiles on request. It takes seconds to start, so tests share one.

    It must be another process, because Triton chooses between compiling and interpreting at import,
    and because the stand-in driver replaces the real one.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    def report(
        self,
        module: str,
        *,
        targets: Sequence[str] = (),
        cases: Sequence[str] = (),
        file: Path | None = None,
        disassemble: bool = True,
    ) -> list[Usage]:
        """The report for a module of `gpuaug.kernels`, or for a changed copy of it in `file`.

        Without `disassemble`, which takes 0.3 s a kernel, it may lack stores and instructions.
        """
        request = {
            "module": module,
            "targets": list(targets),
            "cases": list(cases),
            "file": file and str(file),
            "disassemble": disassemble,
        }
        try:
            reply = self._ask(request)
        except BaseException:  # Its reply may still come, and would be taken for the next one's.
            self.close()
            raise
        assert "error" not in reply, f"{module} does not compile: {reply['error']}"
        return reply["report"]

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._log.close()
            self._process = None

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        if not self._process:
            self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
            self._process = subprocess.Popen(
                [sys.executable, "-c", "from tests.support.compiler import serve; serve()"],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
            )
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            return json.loads(line)
        # LLVM aborts on some faults. The next request starts a new process.
        self._log.seek(0)
        error = f"The compiler's process ended. {self._log.read()}"
        self.close()
        return {"error": error}


def compile_kernels(module: str, **options: Any) -> list[Usage]:
    """`Compiler.report`, in a process of its own."""
    with closing(Compiler()) as compiler:
        return compiler.report(module, **options)


def serve() -> None:
    """Answer each line of JSON on stdin with one on stdout."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Triton prints when ptxas fails.
    for line in sys.stdin:
        try:
            reply = {"report": _report(**json.loads(line))}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)


@cache
def _driver() -> Any:
    os.environ.pop("TRITON_INTERPRET", None)  # Before Triton is imported.
    from tests.support import stand_in

    return stand_in.install()


def _report(
    module: str,
    targets: Sequence[str],
    cases: Sequence[str],
    file: str | None,
    disassemble: bool = True,
) -> list[Usage]:
    driver = _driver()
    from tests.support import stand_in
    from tests.support.compile_cases import CASES

    kernels = mutants.load(file) if file else importlib.import_module(f"gpuaug.kernels.{module}")
    report = []
    for target in targets or TARGETS:
        driver.choose(*TARGETS[target])  # A new device, on which nothing has been launched yet.
        for case in cases or CASES[module]:
            usages = stand_in.measure(driver, kernels, CASES[module][case], disassemble)
            report += [{"target": target, "case": case, **usage} for usage in usages]
    return report


def main() -> None:
    _driver()
    from tests.support.compile_cases import CASES

    parser = argparse.ArgumentParser()
    parser.add_argument("module", choices=CASES)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=[])
    parser.add_argument("--cases", nargs="+", default=[])
    parser.add_argument("--file")
    print(json.dumps(_report(**vars(parser.parse_args()))))


if __name__ == "__main__":
    main()
