"""Reads registers, spills, stores and loops out of a kernel's machine code."""

import re
import subprocess
from pathlib import Path
from typing import Any

import triton


def by_loop_depth(
    code: list[str], branches: list[tuple[int, int]], byte_load: str
) -> dict[str, Any]:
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


def nvidia_loops(listing: str) -> dict[str, Any]:
    addresses, code = zip(*re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", listing), strict=True)
    index = {int(address, 16): i for i, address in enumerate(addresses)}
    jumps = (re.search(r"\bBRA\b.*0x([0-9a-f]+)", instruction) for instruction in code)
    branches = [(i, index[int(jump[1], 16)]) for i, jump in enumerate(jumps) if jump]
    # The code ends with a branch to itself and padding, which are never reached.
    end = next(at for at, to in branches if at == to)
    code, branches = code[:end], [branch for branch in branches if branch[0] < end]
    operations = [re.sub(r"^@\S+ ", "", instruction).split()[0] for instruction in code]
    return {
        "operations": operations,  # Such as "LDG.E.U8", in order.
        "loops": [(to, at + 1) for at, to in branches if to <= at],  # As ranges of those.
        **by_loop_depth(code, branches, r"LDG.*U8"),
    }


def amd_loops(listing: str) -> dict[str, Any]:
    code, index = [], {}
    for label, instruction in re.findall(r"^(?:(\.LBB\w+):|\t([a-z].*))", listing, re.MULTILINE):
        if label:
            index[label] = len(code)
        else:
            code.append(instruction)
    jumps = (re.match(r"s_c?branch\w* (\.LBB\w+)", instruction) for instruction in code)
    branches = [(i, index[jump[1]]) for i, jump in enumerate(jumps) if jump]
    return by_loop_depth(code, branches, r"_load_ubyte")


def column_major(ttgir: str) -> bool:
    """Whether a load or a store spreads a warp down a column."""
    layouts = re.findall(r"^(#\w+) = .*order = \[0, 1\]", ttgir, re.MULTILINE)
    accesses = re.findall(r"(?:tt\.|buffer_)(?:load|store) .*", ttgir)
    return any(f"{layout}>" in access for layout in layouts for access in accesses)


def _dump(cubin: Path, flag: str) -> str:
    command = [triton.knobs.nvidia.cuobjdump.path, flag, cubin]
    return subprocess.check_output(command, text=True, stderr=subprocess.PIPE)


def nvidia_resources(cubin: Path) -> dict[str, Any]:
    usage = _dump(cubin, "-res-usage")
    return {
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spill_bytes": int(re.search(r"STACK:(\d+)", usage)[1]),
    }


def nvidia_instructions(cubin: Path) -> dict[str, Any]:
    code = _dump(cubin, "-sass")
    widths = re.findall(r"\bSTG\.E(?:\.[US]?(\d+))?", code)
    return {"stores": sorted(int(width or 32) for width in widths), **nvidia_loops(code)}


def amd_usage(code: str) -> dict[str, Any]:
    bits = {"byte": 8, "short": 16, "dword": 32, "dwordx2": 64, "dwordx3": 96, "dwordx4": 128}
    stores = re.findall(r"(?:global|buffer)_store_([a-z]+\d?)", code)
    return {
        "registers": int(re.search(r"\.vgpr_count:\s+(\d+)", code)[1]),
        "spill_bytes": int(re.search(r"\.private_segment_fixed_size:\s+(\d+)", code)[1]),
        "stores": sorted(bits[store] for store in stores),
        **amd_loops(code),
    }
