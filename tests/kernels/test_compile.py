"""Check 2: each kernel compiles for each target, within a budget."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import machine_code
from tests.support.mutants import write_mutant

pytestmark = pytest.mark.kernel

TARGETS = ["sm_80", "sm_90", "sm_100", "gfx942"]
# 128 registers let 16 warps of the resize share an SM. Masks need one warp per sample in all.
REGISTERS = {"resize": 128, "multiblock": 168}
REGISTERS |= {"random_patch": 64, "tube": 64, "blockwise": 96}
INSTRUCTIONS_PER_PIXEL = 150


def compile_kernel(kernel, *arguments):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.support.compiler", kernel, *map(str, arguments)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, f"does not compile: {done.stderr[-3000:]}"
    return json.loads(done.stdout)


def hold_to_budget(kernel, report):
    assert report
    for case, usage in report.items():
        assert usage["spill_bytes"] == 0, f"{case} spills"
        assert usage["registers"] <= REGISTERS[kernel], f"{case} takes too many registers"
        assert usage["variants"] == 1, f"{case} recompiles from batch to batch"
        assert not usage["column_major"], f"{case} spreads a warp down a column"
        # Masks are scattered by a prefix sum, and are a thousandth of the bytes.
        if kernel == "resize":
            # AMD's 64-thread warps leave a thread 4 values, which is 64 bits in half precision.
            wide = 64 if case.startswith("gfx") and "float16" in case else 128
            assert usage["store_bits"] >= wide, f"{case} has narrow stores"
        if case == f"sm_90 {machine_code.CASE}":
            count = machine_code.instructions_per_pixel(usage)
            assert count <= INSTRUCTIONS_PER_PIXEL, f"{case} takes too many instructions"


@pytest.mark.parametrize("kernel", REGISTERS)
def test_the_kernel_fits_its_budget_on_every_target(kernel):
    report = compile_kernel(kernel)
    assert {case.split()[0] for case in report} == set(TARGETS)
    hold_to_budget(kernel, report)
    if kernel == "resize":
        table = machine_code.table(report)
        assert all(f"| {target} |" in table for target in TARGETS)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("_REGISTERS = 128", "_REGISTERS = 64", "spills"),
        ("_REGISTERS = 128", "_REGISTERS = 255", "too many registers"),
        ("_WARPS = 2", "_WARPS = 4", "too many instructions"),
        ('["table", "pixels", "crops"]', '["table", "pixels", "crops", "out"]', "narrow stores"),
        ('["table", "pixels", "crops"]', "[]", "recompiles"),
        ("        j += 1\n", "        break\n", "does not compile"),
    ],
    ids=["spill", "registers", "instructions", "narrow", "variants", "break"],
)
def test_the_budget_catches_a_planted_fault(tmp_path, old, new, complaint):
    mutant = write_mutant("gpuaug.kernels.resize", old, new, tmp_path)
    only = "--targets", "sm_90", "--cases", "float32-bilinear"
    with pytest.raises(AssertionError, match=complaint):
        hold_to_budget("resize", compile_kernel("resize", "--file", mutant, *only))


def test_instructions_count_once_for_each_trip_of_their_loops():
    usage = {"tile": (32, 32, 16), "threads": 64, "instructions": [100, 10, 1]}
    # A tile of 16 pixels a thread needs 41 to 44 crop rows, so 3 bands, each of 3 taps.
    count = machine_code.instructions_per_pixel(usage | {"byte_loads": [0, 0, 24]})
    assert count == (100 + 3 * 10 + 9 * 1) / 16
    with pytest.raises(ValueError, match="unrolled"):
        machine_code.instructions_per_pixel(usage | {"byte_loads": [0, 0, 48]})
