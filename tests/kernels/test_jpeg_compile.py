"""Check 2 for the JPEG kernels: what their machine code costs on sm_90."""

import pytest

from benchmarks import jpeg_code

pytestmark = pytest.mark.kernel

INSTRUCTIONS = {
    "Tables, an entry": 200,
    "Walk, a symbol of the run-up": 45,
    "Walk, a symbol": 80,
    "Seek, a symbol that is mended": 80,
    "Huffman, a symbol": 70,
    "IDCT, a block": 1500,
    "Colour, a 4:4:4 pixel": 35,
    "Colour, a 4:2:0 pixel": 50,
    "Colour, a turned or padded 4:2:0 pixel": 110,
}
REGISTERS = {"tables": 128, "walk": 128, "seek": 128, "huffman": 48, "idct": 128, "colour": 64}


def test_the_machine_code_keeps_to_its_budget(compiler):
    report = {usage["kernel"]: usage for usage in compiler.report("jpeg", targets=["sm_90"])}
    counts = jpeg_code.instructions(report)
    assert {name: count for name, count in counts.items() if count > INSTRUCTIONS[name]} == {}
    assert counts.keys() == INSTRUCTIONS.keys()
    for kernel, usage in report.items():
        assert usage["registers"] <= REGISTERS[kernel.removeprefix("_jpeg_")]
        assert usage["shared_bytes"] == 0

    (loop,), symbols = jpeg_code.symbol_loops(report["_jpeg_huffman"])
    found = [jpeg_code.count(loop, name) for name in ("LDG", "STG", "BRA", "BAR")]
    assert found == [2 * symbols, symbols, 1, 0]  # The one branch closes the loop.

    idct = report["_jpeg_idct"]
    assert min(idct["stores"]) >= 64
    assert sum(name.startswith("LDG") and ".64" in name for name in idct["operations"]) == 16 + 8
