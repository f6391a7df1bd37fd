"""What the resize kernel's machine code costs for a typical crop, on each target.

    python -m benchmarks.machine_code

It needs no GPU, and times the kernel where there is one.

The kernel is compiled through its launcher and disassembled. Each instruction counts once for each
trip of the loops around it, in every thread of every tile. Both sides of a branch count, as do
predicated and scalar instructions, so the result is an upper bound on what a GPU would issue.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from gpuaug.core.system import cuda
from tests.support.compiler import Usage, compile_kernels

CASE = "float32-bilinear"  # Of tests.support.compile_cases: planar and antialiased, to SIZE.
CROP, SIZE = (290, 270), (224, 224)
IMAGES = 256
# Memory is read and written once. What neighbouring taps read again comes from the caches.
BYTES_PER_PIXEL = 3 * math.prod(CROP) / math.prod(SIZE) + 3 * 4


class Peak(NamedTuple):
    gpu: str
    bytes_per_second: float
    instructions_per_second: float  # Multiprocessors x threads issued per clock x boost clock.


PEAKS = {
    "sm_75": Peak("T4", 0.32e12, 40 * 128 * 1.59e9),
    "sm_80": Peak("A100 80 GB", 2.039e12, 108 * 128 * 1.41e9),
    "sm_86": Peak("RTX 3090", 0.936e12, 82 * 128 * 1.695e9),
    "sm_89": Peak("RTX 4090", 1.008e12, 128 * 128 * 2.52e9),
    "sm_90": Peak("H100 SXM", 3.35e12, 132 * 128 * 1.98e9),
    "sm_100": Peak("B200", 8.0e12, 148 * 128 * 1.965e9),
    "sm_120": Peak("RTX 5090", 1.792e12, 170 * 128 * 2.41e9),
    "gfx942": Peak("MI300X", 5.3e12, 304 * 64 * 2.1e9),
}


def trips(crop: Sequence[int], size: Sequence[int], tile: Sequence[int]) -> tuple[int, int, int]:
    """For one whole crop, the tiles, and the trips that they take through the two loops."""
    rows, columns, band = tile
    down = _taken(crop[0], size[0], rows)
    across = _taken(crop[1], size[1], columns)
    bands = sum(math.ceil((pixels[-1].stop - pixels[0].start) / band) for pixels in down)
    taps = sum(max(map(len, pixels)) for pixels in across)
    return len(down) * len(across), bands * len(across), bands * taps


def _taken(crop: int, size: int, tile: int) -> list[list[range]]:
    """Along one axis, tile by tile, the crop pixels that each output pixel takes."""
    step = crop / size
    support = max(step, 1)
    pixels = [
        range(max(int(centre - support + 0.5), 0), min(math.ceil(centre + support - 0.5), crop))
        for centre in ((i + 0.5) * step for i in range(size))
    ]
    return [pixels[start : start + tile] for start in range(0, size, tile)]


def instructions_per_pixel(usage: Usage) -> float:
    """Thread instructions for the three channels of one output pixel."""
    tile = [usage["constants"][name] for name in ("ROWS", "COLUMNS", "BAND")]
    _, columns, band = tile
    loads = 3 * band * columns // usage["threads"]
    if usage["byte_loads"] != [0, 0, loads]:
        raise ValueError(
            f"The byte loads by loop depth are {usage['byte_loads']} and not {[0, 0, loads]}. "
            "A loop was unrolled, added or removed, so `trips` no longer describes the code."
        )
    counts = zip(usage["instructions"], trips(CROP, SIZE, tile), strict=True)
    return usage["threads"] * sum(count * times for count, times in counts) / math.prod(SIZE)


def table(report: list[Usage]) -> str:
    usages = {usage["target"]: usage for usage in report if usage["case"] == CASE}
    pixels = IMAGES * math.prod(SIZE)
    lines = [
        "| Target | Registers | Spilled bytes | Instructions a pixel | Bytes a pixel "
        "| GPU | Issue time* | Memory floor* | Issue / floor* |",
        "|---" * 9 + "|",
    ]
    for target, peak in PEAKS.items():
        usage = usages[target]
        count = instructions_per_pixel(usage)
        issue = 1e6 * pixels * count / peak.instructions_per_second
        floor = 1e6 * pixels * BYTES_PER_PIXEL / peak.bytes_per_second
        lines.append(
            f"| {target} | {usage['registers']} | {usage['spill_bytes']} | {count:.0f} "
            f"| {BYTES_PER_PIXEL:.1f} | {peak.gpu} | {issue:.0f} µs | {floor:.0f} µs "
            f"| {issue / floor:.2f} |"
        )
    note = (
        f"* Estimates for {IMAGES} images from published peak rates, and not measurements.\n"
        "  The kernel takes at least the longer of the two times."
    )
    return "\n".join([*lines, "", note])


def launcher(
    images: int, crop: tuple[int, int], size: tuple[int, int], device: str
) -> Callable[[], None]:
    """A function that resizes `images` crops of noise in the shipped tiles."""
    from gpuaug.kernels import resize

    height, width = crop
    pixels = torch.randint(256, (images, 3 * height * width), dtype=torch.uint8, device=device)
    axes = height, 0, height / size[0], width, 0, width / size[1]
    rows = [(i, i * pixels.shape[1], 3 * width, *axes) for i in range(images)]
    crops = torch.tensor(rows, dtype=torch.float64, device=device)
    out = torch.empty(images, 3, *size, device=device)
    gain, bias = [1 / 255] * 3, [0.0] * 3
    return lambda: resize.resize(
        pixels, crops, out, gain=gain, bias=bias, lobes=1, antialias=True, tile=resize.TILE
    )


def timing() -> str:
    if not cuda.gpu_count():
        return "There is no GPU here, so nothing was timed."
    from triton.testing import do_bench

    seconds = do_bench(launcher(IMAGES, CROP, SIZE, "cuda"), return_mode="median") / 1e3
    rate = IMAGES * math.prod(SIZE) * BYTES_PER_PIXEL / seconds
    return f"Measured on this GPU: {1e6 * seconds:.0f} µs, which is {rate / 1e9:.0f} GB/s."


def main() -> None:
    print("A {}x{} crop to {}x{}: antialiased bilinear, planar float32.\n".format(*CROP, *SIZE))
    print(table(compile_kernels("resize", cases=[CASE])), end="\n\n", flush=True)
    print(timing())


if __name__ == "__main__":
    main()
