"""Several ranks on one machine, as each launcher starts them."""

import os
from types import SimpleNamespace

import pytest
import torch

import gpuaug
from gpuaug.core.system import cuda, launcher, machine

LIGHTNING = {"NODE_RANK": "0", "LOCAL_RANK": "3", "WORLD_SIZE": "8", "MASTER_ADDR": "127.0.0.1"}
TWO_MACHINES = {"WORLD_SIZE": "16", "MASTER_ADDR": "head"}
SRUN = {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_NODEID": "1", "SLURM_CPUS_ON_NODE": "128"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "LOCAL_WORLD_SIZE": "2"}
ONE_TASK_EACH = {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_CPUS_ON_NODE": "128"}


@pytest.mark.parametrize(
    ("variables", "gpus", "affinity", "ranks", "threads"),
    [
        pytest.param({}, 8, 128, 1, 128, id="alone"),
        pytest.param(TWO_MACHINES | {"LOCAL_WORLD_SIZE": "4"}, 8, 128, 4, 32, id="torchrun"),
        pytest.param(LIGHTNING, 8, 128, 8, 16, id="Lightning"),
        pytest.param(LIGHTNING | {"WORLD_SIZE": "4"}, 0, 128, 4, 32, id="Lightning on the CPU"),
        pytest.param(LIGHTNING | TWO_MACHINES, 8, 128, 8, 16, id="Lightning on two machines"),
        pytest.param(SRUN, 8, 128, 8, 16, id="srun"),
        pytest.param(SRUN, 1, 16, 8, 16, id="srun that binds cores and GPUs"),
        pytest.param(SRUN | {"SLURM_NODEID": "2"}, 8, 128, 4, 32, id="srun's last machine"),
        pytest.param(SRUN | {"LOCAL_WORLD_SIZE": "8"}, 8, 16, 8, 16, id="srun and a script's own"),
        pytest.param(ONE_TASK_EACH | TWO_MACHINES, 8, 128, 8, 16, id="Lightning under srun"),
        pytest.param(ONE_TASK_EACH | {"WORLD_SIZE": "2"}, 8, 128, 1, 128, id="one rank a machine"),
        pytest.param(SRUN | {"SLURM_PTY_PORT": "1"}, 8, 32, 1, 32, id="srun's interactive shell"),
        pytest.param(SRUN | TORCHRUN, 8, 16, 16, 8, id="a torchrun in each of srun's tasks"),
        pytest.param({"SLURM_TASKS_PER_NODE": "8"}, 8, 128, 1, 128, id="sbatch without srun"),
    ],
)
def test_ranks_share_the_machine(monkeypatch, variables, gpus, affinity, ranks, threads):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(affinity), raising=False)
    monkeypatch.setattr(machine, "_quota", lambda: float("inf"))
    monkeypatch.setattr(cuda, "gpu_count", lambda: gpus)
    assert (launcher.local_ranks(), machine.threads()) == (ranks, threads)


def test_spawned_ranks_are_counted_by_their_process_group(monkeypatch):
    monkeypatch.setattr(os, "environ", {"MASTER_ADDR": "localhost"})
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 4)
    assert launcher.local_ranks() == 4


def test_a_count_that_cannot_be_read_is_named(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "eight")
    with pytest.raises(gpuaug.SettingsError, match="SLURM_STEP_TASKS_PER_NODE must be like"):
        machine.threads()


class Gpus:
    """Notes the GPUs that get a context. torch's own `device` and `stream` run on top of it.

    Setting a device makes a context there, and so does any call into CUDA while it is current.
    """

    def __init__(self, monkeypatch):
        self.current, self.contexts = 0, set()
        fakes = {
            "_exchange_device": self._set,
            "_maybe_exchange_device": lambda index: setattr(self, "current", index),
            "_get_device_index": lambda device, *args, **kwargs: self._index(device),
            "current_stream": self._stream,
            "Stream": self._stream,
            "set_stream": lambda stream: self._set(stream.device.index),
            "Event": self._event,
        }
        for name, fake in fakes.items():
            monkeypatch.setattr(torch.cuda, name, fake)
        monkeypatch.setattr(torch, "empty", lambda shape, **_: self._use(torch.zeros(shape)))

    def tensor(self):
        return SimpleNamespace(pin_memory=lambda: self._use(SimpleNamespace(to=lambda *a, **k: 0)))

    def _use(self, result=None):
        self.contexts.add(self.current)
        return result

    def _set(self, index):
        before, self.current = self.current, index
        return self._use(before)

    def _index(self, device):
        return self.current if device is None else torch.device(device).index

    def _stream(self, device=None, priority=0):
        return SimpleNamespace(device=torch.device("cuda", self._index(device)))

    def _event(self, blocking):
        return SimpleNamespace(record=lambda stream: None, synchronize=self._use, query=self._use)


def test_a_rank_that_never_set_its_device_leaves_gpu_0_alone(monkeypatch):
    gpus, own = Gpus(monkeypatch), torch.device("cuda", 3)
    monkeypatch.setattr(cuda, "_held", [])
    upload = cuda.Uploader(own).upload(cuda.host_empty((8,), torch.uint8, own))
    cuda.wait(upload.event, own)
    cuda.send(gpus.tensor(), own)
    pace = cuda.Pace(own)
    for _ in range(cuda.MAX_LEAD + 1):
        pace.step()
        cuda.hold([], own)
    assert (gpus.contexts, gpus.current) == ({3}, 0)
