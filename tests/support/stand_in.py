"""A Triton driver that compiles for any GPU, and notes launches instead of running them.

This uses Triton's private interfaces.
"""

from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import get_cache_manager

from tests.support import disassembly
from tests.support.compile_inputs import BATCHES, Case


class Variant(NamedTuple):
    """One compilation of a kernel."""

    source: Any
    metadata: Any

    def stage(self, extension: str) -> Path:
        files = get_cache_manager(self.metadata.hash)
        return Path(files.get_file(f"{self.metadata.name}.{extension}"))


class StandInDriver:
    def __init__(self) -> None:
        self.launched: dict[str, Variant] = {}  # By hash, in the order of their first launches.
        self._devices: list[GPUTarget] = []
        self.utils = SimpleNamespace(
            load_binary=lambda *arguments: (object(), object(), 0, 0, 1024),
            unload_module=lambda module: None,
            # The least of all targets, which is a T4's and AMD's.
            get_device_properties=lambda device: {"max_shared_mem": 64 * 1024},
        )

    def choose(self, backend: str, architecture: int | str, warp_size: int) -> None:
        """Make a new device the current one. Triton keeps its kernels by device."""
        self._devices.append(GPUTarget(backend, architecture, warp_size))

    def get_current_device(self) -> int:
        return len(self._devices) - 1

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return self._devices[-1]

    def launcher_cls(self, source: Any, metadata: Any) -> Any:
        return lambda *arguments: self.launched.setdefault(metadata.hash, Variant(source, metadata))


def install() -> StandInDriver:
    driver = StandInDriver()
    triton.runtime.driver.set_active(driver)
    return driver


def measure(
    driver: StandInDriver, module: ModuleType, case: Case, disassemble: bool
) -> list[dict[str, Any]]:
    """What each kernel that a case launches takes, in the order of the launches."""
    driver.launched.clear()
    case(module, BATCHES[0])
    variants = list(driver.launched.values())
    for batch in BATCHES[1:]:
        case(module, batch)
    recompiles = len(driver.launched) > len(variants)
    return [_usage(variant, disassemble) | {"recompiles": recompiles} for variant in variants]


def _usage(variant: Variant, disassemble: bool) -> dict[str, Any]:
    source, metadata = variant
    if metadata.target.backend == "hip":
        usage = disassembly.amd_usage(variant.stage("amdgcn").read_text())
    else:
        usage = disassembly.nvidia_resources(variant.stage("cubin"))
        if disassemble:
            usage |= disassembly.nvidia_instructions(variant.stage("cubin"))
    names = source.fn.arg_names
    return {
        "kernel": metadata.name,
        "types": source.signature,  # By argument. One that is None has the type "constexpr".
        "constants": {
            names[path[0]]: value
            for path, value in source.constants.items()
            if isinstance(value, int | float | None)  # Not the functions, which JSON cannot hold.
        },
        "threads": metadata.num_warps * metadata.target.warp_size,
        "shared_bytes": metadata.shared,
        "fuses": metadata.enable_fp_fusion,  # Products and sums, into multiply-adds.
        "column_major": disassembly.column_major(variant.stage("ttgir").read_text()),
        **usage,
    }
