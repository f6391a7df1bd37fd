"""What the JPEG kernels' machine code costs on sm_90. It needs no GPU.

python -m benchmarks.jpeg_code
"""

from tests.support.compiler import Usage, compile_kernels

_BISECTIONS = 8  # To find a block's photo among 256.


def count(operations: list[str], name: str) -> int:
    return sum(operation.startswith(name) for operation in operations)


def loops(usage: Usage) -> list[list[str]]:
    """The shortest first."""
    return sorted((usage["operations"][start:end] for start, end in usage["loops"]), key=len)


def symbol_loops(usage: Usage) -> tuple[list[list[str]], int]:
    """The loops over symbols, shortest first, and how many symbols they take on each trip."""
    from gpuaug.kernels.jpeg_tables import STEPS

    spans = usage["loops"]
    innermost = [
        a for a in spans if not any(a[0] <= b[0] and b[1] <= a[1] and a != b for b in spans)
    ]
    found = [usage["operations"][start:end] for start, end in innermost]
    return sorted((loop for loop in found if count(loop, "LDG.E.U16")), key=len), STEPS.value


def instructions(report: dict[str, Usage]) -> dict[str, float]:
    """Of one thread, for each piece of work. `report` is by kernel."""
    from gpuaug.kernels.jpeg_tables import ENTRIES

    tables, idct, colour = (report[f"_jpeg_{name}"] for name in ("tables", "idct", "colour"))
    (run_up, walk), symbols = symbol_loops(report["_jpeg_walk"])
    (mending,), _ = symbol_loops(report["_jpeg_seek"])
    (decoding,), _ = symbol_loops(report["_jpeg_huffman"])
    (bisection,) = loops(idct)

    def per_pixel(loads: int, pixels: int) -> float:
        """A loop over `pixels` at a time, which is known by its loads and its stores."""
        store = "STG.E.64" if pixels > 1 else "STG.E.U8"
        (loop,) = (x for x in loops(colour) if count(x, "LDG") == loads and count(x, store))
        return len(loop) / pixels

    return {
        "Tables, an entry": len(tables["operations"]) * tables["threads"] / ENTRIES.value,
        "Walk, a symbol of the run-up": len(run_up) / symbols,
        "Walk, a symbol": len(walk) / symbols,
        "Seek, a symbol that is mended": len(mending) / symbols,
        "Huffman, a symbol": len(decoding) / symbols,
        "IDCT, a block": len(idct["operations"]) + (_BISECTIONS - 1) * len(bisection),
        "Colour, a 4:4:4 pixel": per_pixel(3, 8),
        "Colour, a 4:2:0 pixel": per_pixel(13, 8),
        "Colour, a turned or padded 4:2:0 pixel": per_pixel(9, 1),
    }


def main() -> None:
    report = {usage["kernel"]: usage for usage in compile_kernels("jpeg", targets=["sm_90"])}
    print("| Work | Instructions | Registers |\n|---|---|---|")
    for work, number in instructions(report).items():
        registers = report[f"_jpeg_{work.partition(',')[0].lower()}"]["registers"]
        print(f"| {work} | {number:,.0f} | {registers} |")


if __name__ == "__main__":
    main()
