"""Check 2 for the colour kernels, and for the resize with colour in its epilogue."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernels.test_compile import REGISTERS, TARGETS
from tests.support.mutants import write_mutant

pytestmark = pytest.mark.kernel


def compile_passes(*arguments):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    module = "tests.support.colour_compiler"
    command = [sys.executable, "-m", module, "--cases", "every-operation", *map(str, arguments)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, f"does not compile: {done.stderr[-3000:]}"
    return json.loads(done.stdout)


def faults(report):
    found = set()
    for case, usage in report.items():
        # A tile's sum is one scalar. AMD's 64-thread warps leave a thread 4 pixels.
        pixel_stores = usage["stores"][1:] if usage["sums"] else usage["stores"]
        wide = 4 * usage["value_bits"] if case.startswith("gfx") else 128
        checks = {
            "spills": usage["spill_bytes"] > 0,
            "too many registers": usage["registers"] > REGISTERS["resize"],
            "recompiles": usage["variants"] != 1,
            "a warp down a column": usage["column_major"],
            "narrow stores": min(pixel_stores) < wide,
        }
        found |= {(case, fault) for fault, present in checks.items() if present}
    return found


def test_every_pass_fits_its_budget_on_every_target():
    report = compile_passes()
    assert set(report) == {f"{t} every-operation pass {i}" for t in TARGETS for i in range(3)}
    assert not faults(report)


def test_the_budget_catches_planted_faults(tmp_path):
    mutant = write_mutant("gpuaug.kernels.recolour", '["table"]', '["out"]', tmp_path)
    found = faults(compile_passes("--file", mutant, "--targets", "sm_90"))
    assert {fault for _, fault in found} >= {"recompiles", "narrow stores"}
