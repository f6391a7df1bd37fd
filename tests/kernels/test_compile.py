"""Check 2: each kernel compiles for each target, within a budget."""

import re
from typing import NamedTuple

import pytest

from benchmarks import machine_code
from tests.support.compile_cases import CASES
from tests.support.compiler import TARGETS, Usage
from tests.support.mutants import write_mutant

pytestmark = pytest.mark.kernel

# No target can stand for another: even sm_86 and sm_89 differ in their registers.
each_target = pytest.mark.parametrize(
    "target",
    [pytest.param(name, marks=() if name == "sm_90" else pytest.mark.slow) for name in TARGETS],
)


class Budget(NamedTuple):
    registers: int
    wide_stores: bool = False  # Whether it writes images into `out`, up to 16 bytes at a time.
    launches: int = 1  # In each case.
    cases: tuple[str, ...] = ()  # All of them, unless some are named.


# 128 registers let 16 warps of the resize share an SM. Masks need one warp per sample in all. They
# are scattered by a prefix sum, and are a thousandth of the bytes.
BUDGETS = {
    "resize": Budget(128, wide_stores=True),
    "recolour": Budget(128, wide_stores=True, launches=2, cases=("every-operation",)),
    "jpeg": Budget(128, launches=6),  # test_jpeg_compile.py has the rest.
    "mix": Budget(96),
    "multiblock": Budget(168),
    "random_patch": Budget(64),
    "tube": Budget(64),
    "blockwise": Budget(96),
}
LAYOUTS = "buckets", "padded", "naflex", "qwen"
MASKS = "multiblock", "random_patch", "tube", "blockwise"
# Without tensor cores, each multiply-add of the product down is an instruction.
INSTRUCTIONS_PER_PIXEL = {"sm_90": 150, "sm_75": 300}
# The only exceptions to "no spills", in bytes: a blur and then a jitter, on channels-last clips,
# and some kernels that also hold an image's extent.
KNOWN_SPILLS = {
    ("video-float32-last", "_recolour", target): spill
    for target, spill in {"sm_86": 8, "sm_89": 8, "sm_100": 24, "sm_120": 8}.items()
} | {
    ("list-deit", "_recolour", "sm_90"): 8,
    ("naflex-deit", "_recolour", "sm_90"): 8,
    ("padded", "_resize", "sm_100"): 32,
    ("naflex", "_resize", "sm_100"): 56,
}
if pytest.importorskip("triton").__version__.startswith("3.5."):
    KNOWN_SPILLS["video-float32-last", "_recolour", "sm_120"] = 16


def has_narrow_stores(usage: Usage) -> bool:
    stores = usage["stores"]
    if usage["types"]["sums"] != "constexpr":  # A tile's sum is one scalar.
        stores = stores[1:]
    # A thread has at least 8 values, and in AMD's 64-thread warps 4.
    values = 4 if usage["target"].startswith("gfx") else 8
    bits = int(re.search(r"\d+", usage["types"]["out"])[0])
    return min(stores) < min(values * bits, 128)


def has_too_many_instructions(usage: Usage) -> bool:
    if usage["case"] != machine_code.CASE or usage["target"] not in INSTRUCTIONS_PER_PIXEL:
        return False
    return machine_code.instructions_per_pixel(usage) > INSTRUCTIONS_PER_PIXEL[usage["target"]]


def faults(budget: Budget, report: list[Usage]) -> dict[str, list[str]]:
    """Each way in which the budget is broken, and where."""
    found = {}
    for usage in report:
        checks = {
            "spills": usage["spill_bytes"] > 0,
            "too many registers": usage["registers"] > budget.registers,
            "recompiles": usage["recompiles"],
            "a warp down a column": usage["column_major"],
            "narrow stores": budget.wide_stores and has_narrow_stores(usage),
            "too many instructions": has_too_many_instructions(usage),
        }
        for fault, present in checks.items():
            if present:
                found.setdefault(fault, []).append("{target} {case} {kernel}".format(**usage))
    return found


@each_target
@pytest.mark.parametrize("module", [module for module in CASES if module != "extents"])
def test_the_kernels_fit_their_budget(compiler, module, target):
    budget = BUDGETS[module]
    cases = budget.cases or [case for case in CASES[module] if case != "forty-buckets"]
    # Stores and instructions are budgeted only for the kernels that write images.
    report = compiler.report(module, targets=[target], cases=cases, disassemble=budget.wide_stores)
    expected = [(target, case) for case in cases] * budget.launches
    assert sorted((usage["target"], usage["case"]) for usage in report) == sorted(expected)
    assert not faults(budget, report)


@pytest.mark.slow
def test_the_table_of_machine_code_has_every_target(compiler):
    table = machine_code.table(compiler.report("resize", cases=[machine_code.CASE]))
    assert all(f"| {target} |" in table for target in TARGETS)


@each_target
def test_deits_policy_and_erasing_take_four_launches_that_fit_their_budget(compiler, target):
    report = compiler.report("recolour", targets=[target], cases=["deit"], disassemble=True)
    launched = [usage["kernel"] for usage in report]
    assert launched == ["_resize", *["_tabulate", "_recolour"] * 2]
    images = [usage for usage in report if usage["kernel"] != "_tabulate"]
    assert not faults(BUDGETS["recolour"], images)
    assert [usage["types"]["out"] for usage in images[:3]] == ["*u8", "*u8", "*fp16"]
    assert not faults(Budget(128), report)
    # A label map repeats a warp's sums, with every product rounded.
    assert not any(usage["fuses"] for usage in report if usage["kernel"] != "_resize")


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_other_colour_chains_and_formats_fit_their_budget(compiler, target):
    cases = [case for case in CASES["recolour"] if case not in ("every-operation", "deit")]
    report = compiler.report("recolour", targets=[target], cases=cases, disassemble=True)
    assert {usage["case"] for usage in report} == set(cases)
    for usage in report:
        usage["spill_bytes"] -= KNOWN_SPILLS.get((usage["case"], usage["kernel"], target), 0)
    images = [usage for usage in report if usage["kernel"] != "_tabulate"]
    assert not faults(BUDGETS["recolour"], images)
    assert not faults(Budget(128), report)


def varying_faults(compiler, target, cases):
    """Stores may be narrow, since a row may have an odd length."""
    report = compiler.report("extents", targets=[target], cases=cases, disassemble=False)
    assert {usage["case"] for usage in report} == set(cases)
    for usage in report:
        usage["spill_bytes"] -= KNOWN_SPILLS.get((usage["case"], usage["kernel"], target), 0)
    return faults(Budget(128), report)


@each_target
def test_the_kernels_of_each_layout_fit_their_budget(compiler, target):
    assert not varying_faults(compiler, target, LAYOUTS)


@pytest.mark.slow
def test_the_other_layouts_and_their_colour_chains_fit_their_budget(compiler):
    cases = [case for case in CASES["extents"] if case not in (*LAYOUTS, "forty-sizes")]
    assert not varying_faults(compiler, "sm_90", cases)


@pytest.mark.slow
def test_buckets_and_patches_of_16_are_stored_16_bytes_at_a_time(compiler):
    report = compiler.report("extents", targets=["sm_90"], cases=["buckets", "naflex"])
    assert [min(usage["stores"]) for usage in report] == [128, 128]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "case", "variants"),
    [
        # Only the last launch has two: for rows of a multiple of 8 pixels, and for any others.
        ("extents", "forty-sizes", ["_resize", "_tabulate", *["_recolour"] * 3]),
        ("mix", "forty-buckets", ["_mix"]),
        # One for each power of two that holds the patches, which are 128 to 256.
        *[(name, "forty-buckets", [f"_{name}"] * 2) for name in MASKS],
    ],
)
def test_forty_sizes_compile_few_variants(compiler, module, case, variants):
    report = compiler.report(module, targets=["sm_90"], cases=[case], disassemble=False)
    assert [usage["kernel"] for usage in report] == variants
    assert not faults(BUDGETS.get(module, Budget(128)), report)


UNALIGNED = '["table", "pixels", "crops", "placed"]'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "old", "new", "fault"),
    [
        ("sm_90", "_REGISTERS = 128", "_REGISTERS = 64", "spills"),
        ("sm_75", "TENSOR_CORES = 80", "TENSOR_CORES = 75", "spills"),
        ("sm_90", "_REGISTERS = 128", "_REGISTERS = 255", "too many registers"),
        ("sm_90", "_WARPS = 2", "_WARPS = 4", "too many instructions"),
        ("sm_90", UNALIGNED, '["table", "pixels", "crops", "placed", "out"]', "narrow stores"),
        ("sm_90", UNALIGNED, "[]", "recompiles"),
    ],
    ids=["spill", "float16 on a T4", "registers", "instructions", "narrow", "variants"],
)
def test_the_budget_catches_a_planted_fault(compiler, tmp_path, target, old, new, fault):
    mutant = write_mutant("gpuaug.kernels.resize", old, new, tmp_path)
    report = compiler.report("resize", targets=[target], cases=[machine_code.CASE], file=mutant)
    assert fault in faults(BUDGETS["resize"], report)


@pytest.mark.slow
def test_the_budget_catches_planted_faults_in_a_later_pass(compiler, tmp_path):
    budget = BUDGETS["recolour"]
    mutant = write_mutant("gpuaug.kernels.recolour", '["table", ', '["out", ', tmp_path)
    report = compiler.report("recolour", targets=["sm_90"], cases=budget.cases, file=mutant)
    assert set(faults(budget, report)) >= {"recompiles", "narrow stores"}


def test_a_planted_fault_that_the_interpreter_accepts_does_not_compile(compiler, tmp_path):
    mutant = write_mutant("gpuaug.kernels.resize", "        j += 1\n", "        break\n", tmp_path)
    with pytest.raises(AssertionError, match=r"(?s)does not compile.*Break"):
        compiler.report("resize", targets=["sm_90"], cases=[machine_code.CASE], file=mutant)


def test_instructions_count_once_for_each_trip_of_their_loops():
    tile = {"ROWS": 32, "COLUMNS": 32, "BAND": 16}
    usage = {"constants": tile, "threads": 64, "instructions": [100, 10, 1]}
    # A tile of 16 pixels a thread needs 41 to 44 crop rows, so 3 bands, each of 3 taps.
    count = machine_code.instructions_per_pixel(usage | {"byte_loads": [0, 0, 24]})
    assert count == (100 + 3 * 10 + 9 * 1) / 16
    with pytest.raises(ValueError, match="unrolled"):
        machine_code.instructions_per_pixel(usage | {"byte_loads": [0, 0, 48]})
