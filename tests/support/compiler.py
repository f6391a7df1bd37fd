"""Compiles the kernels for GPUs that are not there, through their real launchers.

    python -m tests.support.compiler KERNEL [--targets ...] [--cases ...] [--file MUTANT]

It prints JSON, and needs a process without TRITON_INTERPRET. It uses Triton's private interfaces.
"""

import argparse
import importlib
import json
import re
import subprocess
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.support import mutants

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "sm_100": GPUTarget("cuda", 100, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


class StandInDriver:
    def __init__(self):
        self.target = None
        self.loaded = []
        self.utils = SimpleNamespace(
            load_binary=self._load,
            unload_module=lambda module: None,
            get_device_properties=lambda device: {"max_shared_mem": 64 * 1024},
        )

    def _load(self, name, binary, shared, device):
        self.loaded.append(binary)
        return object(), object(), 0, 0, 1024

    def get_current_device(self):
        return list(TARGETS).index(self.target)

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return TARGETS[self.target]

    def launcher_cls(self, source, metadata):
        return lambda *arguments: None


def resize_case(dtype, memory_format, cubic, antialias, shape=(224, 224)):
    def launch(module):
        # What differs from batch to batch: the number of rows, and so the table's alignment.
        for rows in (1, 2, 16, 255):
            buffer = torch.empty(1000 * rows + rows % 7, dtype=torch.uint8)
            crops = buffer[8 * rows : 80 * rows].view(torch.float64).view(-1, 9)
            out = torch.empty(rows, 3, *shape, dtype=dtype, memory_format=memory_format)
            gain = [1.0 / rows] * 3
            module.resize(
                buffer, crops, out, gain=gain, bias=gain, cubic=cubic, antialias=antialias
            )

    return launch


def multiblock_case(side, published):
    def launch(module):
        for rows, seed, block, width in (1, 1, 1, 1), (16, 2**40, 5, 48), (127, 2**64 - 1, 6, 61):
            module.multiblock(
                torch.empty(1, rows, width, dtype=torch.int64),
                torch.empty(4, rows, block * block, dtype=torch.int64),
                torch.empty(1, rows, dtype=torch.int64),
                torch.empty(rows, side * side, dtype=torch.bool),
                seed=seed,
                stream=seed % 2**32,
                first=seed % 2**41,
                grid=(side, side),
                target_size=(block, block),
                context_size=(side - block, side - block),
                least=width,
                tries=64,
                published=published,
            )

    return launch


# Rows, seed and a size: what differs from batch to batch for a mask.
MASK_STEPS = (1, 1, 1), (16, 2**40, 16), (127, 2**64 - 1, 7)


def random_patch_case(module):
    for rows, seed, size in MASK_STEPS:
        module.random_patch(
            torch.empty(rows, size, dtype=torch.int64),
            torch.empty(rows, 196),
            torch.empty(rows, 196, dtype=torch.int64),
            seed=seed,
            stream=seed % 2**32,
            first=seed % 2**41,
        )


def tube_case(module):
    for rows, seed, size in MASK_STEPS:
        module.tube(
            *(torch.empty(rows, size, dtype=torch.int64) for _ in range(2)),
            torch.empty(rows, size * 256, dtype=torch.bool),
            seed=seed,
            stream=seed % 2**32,
            first=seed % 2**41,
            draws=size,
            grid=(16, 16),
            blocks=size,
            size=(size, size),
            tries=64,
            published=size == 1,
        )


def blockwise_case(module):
    for rows, seed, size in MASK_STEPS:
        module.blockwise(
            torch.empty(2 * rows, 196, dtype=torch.bool),
            torch.empty(size - 1, dtype=torch.int64),
            torch.empty(size - 1),
            torch.empty(1, dtype=torch.int64),
            torch.empty(2 * rows, 2, dtype=torch.int64),
            seed=seed,
            stream=seed % 2**32,
            first=seed % 2**41,
            batch=rows,
            grid=(14, 14),
            complete=size == 1,
        )


CASES = {
    "resize": {
        "float32-bilinear": resize_case(torch.float32, torch.contiguous_format, False, True),
        "bfloat16-bicubic-video": resize_case(
            torch.bfloat16, torch.contiguous_format, True, True, (3, 224, 224)
        ),
        "float16-last-plain-video": resize_case(
            torch.float16, torch.channels_last_3d, False, False, (3, 96, 96)
        ),
        "float32-last-bicubic": resize_case(torch.float32, torch.channels_last, True, True),
    },
    "multiblock": {
        "14x14": multiblock_case(14, False),
        "16x16-published": multiblock_case(16, True),
        "37x37": multiblock_case(37, False),
    },
    "random_patch": {"14x14": random_patch_case},
    "tube": {"16x16": tube_case},
    "blockwise": {"14x14": blockwise_case},
}


def by_loop_depth(code, branches, byte_load):
    """Count the instructions, and the byte loads among them, in no loop, in one and in two.

    `branches` holds (from, to) as indices into `code`. The inner loop is the shortest backward
    branch around a byte load. The others must overlap as one outer loop, or there is no count.
    """
    loads = [i for i, instruction in enumerate(code) if re.search(byte_load, instruction)]
    spans = [set(range(to, at + 1)) for at, to in branches if to <= at]
    inner = min((span for span in spans if span.intersection(loads)), key=len, default=set())
    others = [span for span in spans if span is not inner]
    if not others or not set.intersection(*others):
        return {"instructions": None, "byte_loads": None}
    outer = set.union(*others)
    depths = [(i in outer) + (i in inner) for i in range(len(code))]
    return {
        "instructions": [depths.count(depth) for depth in range(3)],
        "byte_loads": [sum(depths[i] == depth for i in loads) for depth in range(3)],
    }


def nvidia_loops(listing):
    addresses, code = zip(*re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", listing), strict=True)
    index = {int(address, 16): i for i, address in enumerate(addresses)}
    jumps = (re.search(r"\bBRA\b.*0x([0-9a-f]+)", instruction) for instruction in code)
    branches = [(i, index[int(jump[1], 16)]) for i, jump in enumerate(jumps) if jump]
    # The code ends with a branch to itself and padding, which are never reached.
    end = next(at for at, to in branches if at == to)
    return by_loop_depth(code[:end], [branch for branch in branches if branch[0] < end], r"LDG.*U8")


def amd_loops(listing):
    code, index = [], {}
    for label, instruction in re.findall(r"^(?:(\.LBB\w+):|\t([a-z].*))", listing, re.MULTILINE):
        if label:
            index[label] = len(code)
        else:
            code.append(instruction)
    jumps = (re.match(r"s_c?branch\w* (\.LBB\w+)", instruction) for instruction in code)
    branches = [(i, index[jump[1]]) for i, jump in enumerate(jumps) if jump]
    return by_loop_depth(code, branches, r"_load_ubyte")


def column_major(ttgir):
    """Whether a load or a store spreads a warp down a column."""
    layouts = re.findall(r"^(#\w+) = .*order = \[0, 1\]", ttgir, re.MULTILINE)
    accesses = re.findall(r"(?:tt\.|buffer_)(?:load|store) .*", ttgir)
    return any(f"{layout}>" in access for layout in layouts for access in accesses)


def nvidia_usage(binary):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary)
        file.flush()
        usage, code = (
            subprocess.check_output(
                [triton.knobs.nvidia.cuobjdump.path, flag, file.name],
                text=True,
                stderr=subprocess.PIPE,
            )
            for flag in ("-res-usage", "-sass")
        )
    widths = re.findall(r"\bSTG\.E(?:\.[US]?(\d+))?", code)
    return {
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spill_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
        "store_bits": min(int(width or 32) for width in widths),
        "stores": sorted(int(width or 32) for width in widths),
        **nvidia_loops(code),
    }


def amd_usage(code):
    bits = {"byte": 8, "short": 16, "dword": 32, "dwordx2": 64, "dwordx3": 96, "dwordx4": 128}
    stores = re.findall(r"(?:global|buffer)_store_([a-z]+\d?)", code)
    return {
        "registers": int(re.search(r"\.vgpr_count:\s+(\d+)", code)[1]),
        "spill_bytes": int(re.search(r"\.private_segment_fixed_size:\s+(\d+)", code)[1]),
        "store_bits": min(bits[store] for store in stores),
        "stores": sorted(bits[store] for store in stores),
        **amd_loops(code),
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kernel", choices=CASES)
    parser.add_argument("--targets", nargs="+", default=list(TARGETS))
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--file")
    options = parser.parse_args()

    driver = StandInDriver()
    triton.runtime.driver.set_active(driver)
    name = f"gpuaug.kernels.{options.kernel}"
    module = mutants.load(options.file) if options.file else importlib.import_module(name)
    kernel = getattr(module, f"_{options.kernel}")
    report = {}
    for driver.target in options.targets:
        for case in options.cases or CASES[options.kernel]:
            driver.loaded.clear()
            CASES[options.kernel][case](module)
            *_, compiled = kernel.device_caches[driver.get_current_device()][0].values()
            amd = "amdgcn" in compiled.asm
            usage = amd_usage(compiled.asm["amdgcn"]) if amd else nvidia_usage(driver.loaded[-1])
            usage["variants"] = len(driver.loaded)
            usage["column_major"] = column_major(compiled.asm["ttgir"])
            usage["threads"] = compiled.metadata.num_warps * TARGETS[driver.target].warp_size
            usage["tile"] = getattr(module, "TILE", None)
            report[f"{driver.target} {case}"] = usage
    print(json.dumps(report))


if __name__ == "__main__":
    main()
