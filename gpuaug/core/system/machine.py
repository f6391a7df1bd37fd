"""What this process runs on: its device, its backend and its share of the cores."""

import logging
import math
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.system import cuda, launcher, toolchain

BACKENDS = ("auto", "triton", "cpu")

_CGROUP = Path("/sys/fs/cgroup")

log = logging.getLogger("gpuaug")


def parse_device(name: str | int | torch.device) -> torch.device:
    """Check a device's spelling, without touching the device."""
    try:
        return torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except (RuntimeError, TypeError, ValueError):
        shown = checks.shown(name)
        raise SettingsError(f'device must be like "cpu" or "cuda:0", not {shown}.') from None


def device(name: str | int | torch.device | None) -> torch.device:
    """Check that a device can be used. None is this rank's GPU if there is one, else the CPU."""
    if name is None:
        name = "cuda" if cuda.gpu_count() else "cpu"
    asked = parse_device(name)
    if asked.type == "cpu":
        return asked
    if asked.type != "cuda":
        try:
            torch.zeros(0, device=asked)
        except Exception as error:  # Each kind of device has its own way to be absent.
            raise SettingsError(f"device is '{asked}', which torch cannot use here.") from error
        return asked
    count = cuda.gpu_count()
    if (asked.index or 0) >= count:
        raise SettingsError(f"device is '{asked}', but torch finds {count} GPUs on this machine.")
    if asked.index is not None:
        return asked
    return torch.device("cuda", _own_gpu(count))


def _own_gpu(count: int) -> int:
    """The GPU that the script has chosen, or else the one of its local rank.

    The two can differ: under Lightning's devices=[1, 0], rank 1 is on GPU 0. A current GPU other
    than 0 must have been chosen. 0 is also the default, so then the process group and the GPUs'
    contexts decide.
    """
    if (current := cuda.current_gpu()) or count == 1:
        return current
    if (bound := launcher.group_gpu()) is not None:
        return bound
    rank = launcher.local_rank()
    if rank or launcher.local_ranks() > 1:
        # `set_device` makes a context, even on GPU 0, and so does the first tensor on a GPU.
        used = [gpu for gpu in range(count) if cuda.has_context(gpu)]
        if len(used) == 1:
            return used[0]
    return rank % count


def backend(name: str, device: torch.device) -> str:
    """Turn "auto" into "triton" or "cpu", and refuse a "triton" that cannot run."""
    if checks.choice("backend", name, BACKENDS) == "cpu":
        return "cpu"
    if name == "auto":
        if device.type != "cuda":
            return "cpu"
        if lack := toolchain.lack():
            _note_fallback(lack)
            return "cpu"
        return "triton"
    _require_triton()
    if device.type != "cuda" and not (device.type == "cpu" and interpreted()):
        raise SettingsError(
            f'backend="triton" on {device} needs TRITON_INTERPRET=1 in the environment, which is '
            'slow and meant for checks. Use a GPU, or backend="cpu".'
        )
    if device.type == "cuda" and (lack := toolchain.lack()) and not toolchain.is_prebuilt():
        raise SettingsError(f'{lack}. Or use backend="cpu".')
    return name


@cache
def _note_fallback(lack: str) -> None:
    log.warning("%s. Until then the CPU augments the images, which is slower.", lack)


def has_triton() -> bool:
    return find_spec("triton") is not None


def interpreted() -> bool:
    """Whether Triton runs kernels in its interpreter, on the CPU."""
    _require_triton()
    import triton

    return bool(triton.knobs.runtime.interpret)


def _require_triton() -> None:
    if unfit := toolchain.unfit_triton():
        raise SettingsError(f'{unfit}. Or use backend="cpu".')


def threads() -> int:
    """This rank's share of the cores that the process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    tasks = launcher.local_tasks()
    if tasks > 1:
        # srun may have given each task its own cores, which must not be divided a second time.
        of_all_tasks = launcher.variable("SLURM_CPUS_ON_NODE", max(os.cpu_count() or 1, cores))
        cores = min(cores * tasks, of_all_tasks)
    return max(math.ceil(min(cores, _quota())) // launcher.local_ranks(), 1)


def _quota() -> float:
    """A container's limit in cores, from version 2 or 1 of cgroups."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            text = " ".join((_CGROUP / name).read_text() for name in files)
            quota, period = map(int, text.split())
        except (OSError, ValueError):  # No such file, or the quota is "max".
            continue
        if quota > 0:
            return quota / period
    return math.inf
