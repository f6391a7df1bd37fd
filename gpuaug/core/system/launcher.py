"""What torchrun, srun or Lightning's launcher tell a process about the ranks on its machine."""

import os
import re

import torch.distributed as dist

from gpuaug.core.errors import SettingsError
from gpuaug.core.system import cuda

_SRUN_TASKS = "SLURM_STEP_TASKS_PER_NODE"  # Unlike Slurm's other counts, it is set only by srun.
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


def variable(name: str, default: int) -> int:
    """A whole number from the environment."""
    text = os.environ.get(name, "").strip()
    try:
        return int(text) if text else default
    except ValueError:
        raise SettingsError(f"The variable {name} must be a whole number, not {text!r}.") from None


def local_rank() -> int:
    return variable("LOCAL_RANK", variable("SLURM_LOCALID", 0))


def group_gpu() -> int | None:
    """The GPU that `init_process_group` was given as `device_id`, as Lightning does."""
    group = dist.group.WORLD if dist.is_available() and dist.is_initialized() else None
    device = group.bound_device_id if group else None
    return device.index if device is not None and device.type == "cuda" else None


def local_ranks() -> int:
    """How many ranks share this machine's cores and its cache."""
    if (stated := variable("LOCAL_WORLD_SIZE", 0)) > 0:
        # Each of srun's tasks may be a torchrun, which counts only its own ranks.
        return stated * local_tasks() if "TORCHELASTIC_RUN_ID" in os.environ else stated
    started = dist.is_available() and dist.is_initialized()
    world = dist.get_world_size() if started else max(variable("WORLD_SIZE", 1), 1)
    if tasks := _srun_tasks():  # Each may have started several ranks.
        return local_tasks() * max(world // sum(tasks), 1)
    if world == 1 or os.environ.get("MASTER_ADDR") in _THIS_MACHINE:
        return world
    # Lightning's launcher does not say how many machines there are. It starts a rank for each GPU.
    return min(max(cuda.gpu_count(), local_rank() + 1), world)


def local_tasks() -> int:
    """How many processes srun started on this machine, or 1 without srun."""
    tasks = _srun_tasks()
    node = variable("SLURM_NODEID", 0)
    return tasks[node] if node < len(tasks) else max(tasks, default=1)


def _srun_tasks() -> list[int]:
    """How many tasks srun started on each machine of the job. "8(x2),4" means 8, 8 and 4."""
    if "SLURM_PTY_PORT" in os.environ:  # An interactive shell, beside which the other tasks idle.
        return []
    text = os.environ.get(_SRUN_TASKS, "").strip()
    if not text:
        return []
    tasks = []
    for part in text.split(","):
        found = re.fullmatch(r"(?P<tasks>[1-9]\d*)(?:\(x(?P<machines>\d+)\))?", part)
        if not found:
            raise SettingsError(f'The variable {_SRUN_TASKS} must be like "8(x2),4", not {text!r}.')
        tasks += [int(found["tasks"])] * int(found["machines"] or 1)
    return tasks
