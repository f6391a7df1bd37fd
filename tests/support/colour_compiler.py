"""Like `compiler`, for colour pipelines, each of which launches several kernels.

python -m tests.support.colour_compiler [--targets ...] [--cases ...] [--file MUTANT]
"""

import argparse
import json

import torch
import triton

from gpuaug.kernels import recolour, resize
from gpuaug.transforms.colour import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from gpuaug.transforms.recolouring import Recolouring
from tests.support import mutants
from tests.support.compiler import TARGETS, StandInDriver, amd_usage, column_major, nvidia_usage

JITTER = ColorJitter(0.4, 0.4, 0.2, 0.1)
DINO = [JITTER, RandomGrayscale(), GaussianBlur(9), RandomSolarize(128)]
POINTWISE = [ColorJitter(0.4, 0, 0.2, 0.1), RandomSolarize(128)]
# Steps, a sample's shape, dtype and memory format.
CASES = {
    "every-operation": (
        [JITTER, GaussianBlur(3), RandomSolarize(128)],
        (3, 2, 96, 96),
        torch.float16,
        torch.channels_last_3d,
    ),
    "dino-bfloat16": (DINO, (3, 224, 224), torch.bfloat16, torch.contiguous_format),
    "dino-float16-last": (DINO, (3, 96, 96), torch.float16, torch.channels_last),
    "video-float32-last": (
        [GaussianBlur(5), JITTER],
        (3, 2, 256, 256),
        torch.float32,
        torch.channels_last_3d,
    ),
    "pointwise-float16-last": (POINTWISE, (3, 224, 224), torch.float16, torch.channels_last),
}


def launch(module, case, rows):
    steps, shape, dtype, memory_format = CASES[case]
    program = Recolouring(steps)
    buffer = torch.empty(1000 * rows, dtype=torch.uint8)
    crops = buffer[8 * rows : 80 * rows].view(torch.float64).view(-1, 9)
    table = torch.empty(rows * (1 + program.width))[rows:].view(rows, -1)
    out = torch.empty(rows, *shape, dtype=dtype, memory_format=memory_format)
    gain = [1.0 / rows] * 3
    options = {"gain": gain, "bias": gain, "cubic": True, "antialias": True}
    module.recolour(buffer, crops, out, program.slots, table, **options)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--targets", nargs="+", default=list(TARGETS))
    parser.add_argument("--cases", nargs="+", default=list(CASES))
    parser.add_argument("--file")
    options = parser.parse_args()

    driver = StandInDriver()
    triton.runtime.driver.set_active(driver)
    module = mutants.load(options.file) if options.file else recolour
    report = {}
    for driver.target in options.targets:
        caches = [
            kernel.device_caches[driver.get_current_device()][0]
            for kernel in (resize._resize, module._recolour)
        ]
        for case in options.cases:
            for cache in caches:
                cache.clear()
            launch(module, case, 1)
            passes = [compiled for cache in caches for compiled in cache.values()]
            # What differs from batch to batch: the number of rows, and so the tables' alignment.
            for rows in 2, 4:
                launch(module, case, rows)
            for index, compiled in enumerate(passes):
                code = compiled.asm
                usage = (
                    amd_usage(code["amdgcn"]) if "amdgcn" in code else nvidia_usage(code["cubin"])
                )
                usage["variants"] = sum(map(len, caches)) / len(passes)
                usage["column_major"] = column_major(code["ttgir"])
                usage["sums"] = compiled.src.signature["sums"] != "constexpr"
                usage["value_bits"] = 16 if "16" in compiled.src.signature["out"] else 32
                report[f"{driver.target} {case} pass {index}"] = usage
    print(json.dumps(report))


if __name__ == "__main__":
    main()
