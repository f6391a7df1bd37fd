"""What the JPEG kernels' machine code costs on sm_90. It needs no GPU.

python -m benchmarks.jpeg_code
"""

import math

from tests.support.compiler import Usage, compile_kernels

_BISECTIONS = 8  # To find a block's photo among 256.


def count(operations: list[str], name: str) -> int:
    return sum(operation.startswith(name) for operation in operations)


def loops(usage: Usage) -> list[list[str]]:
    """The shortest first."""
    return sorted((usage["operations"][start:end] for start, end in usage["loops"]), key=len)


def symbol_loop(huffman: Usage) -> tuple[list[str], int]:
    """The loop, and how many symbols it takes on each trip."""
    from gpuaug.kernels.jpeg_huffman import STEPS

    (loop,) = (loop for loop in loops(huffman) if count(loop, "STG"))
    return loop, STEPS.value


def instructions(report: dict[str, Usage]) -> dict[str, float]:
    """Of one thread, for each piece of work. `report` is by kernel."""
    tables, idct, colour = (report[f"_jpeg_{name}"] for name in ("tables", "idct", "colour"))
    loop, symbols = symbol_loop(report["_jpeg_huffman"])
    (bisection,) = loops(idct)
    pixels = math.prod(colour["constants"][side] for side in ("ROWS", "COLUMNS"))
    pixels //= colour["threads"]

    def per_pixel(loads: int) -> float:
        """The loop over a row's pixels, which is known by the samples that each takes."""
        inner = next(loop for loop in loops(colour) if count(loop, "LDG") == loads * pixels)
        return len(inner) / pixels

    entries = tables["constants"]["TILE"] // tables["threads"]
    return {
        "Tables, an entry": len(tables["operations"]) / entries,
        "Huffman, a symbol": len(loop) / symbols,
        "IDCT, a block": len(idct["operations"]) + (_BISECTIONS - 1) * len(bisection),
        "Colour, a 4:4:4 pixel": per_pixel(3),
        "Colour, a subsampled pixel": per_pixel(9),
    }


def main() -> None:
    report = {usage["kernel"]: usage for usage in compile_kernels("jpeg", targets=["sm_90"])}
    print("| Work | Instructions | Registers |\n|---|---|---|")
    for work, number in instructions(report).items():
        registers = report[f"_jpeg_{work.partition(',')[0].lower()}"]["registers"]
        print(f"| {work} | {number:,.0f} | {registers} |")


if __name__ == "__main__":
    main()
