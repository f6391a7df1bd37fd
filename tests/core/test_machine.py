import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
import torch

import gpuaug
from gpuaug.core import cuda, machine, toolchain


@pytest.mark.parametrize(("current", "local_rank", "expected"), [(0, 3, 3), (2, 3, 2), (0, 5, 1)])
def test_the_default_device_is_this_ranks_gpu(monkeypatch, current, local_rank, expected):
    monkeypatch.setattr(cuda, "gpu_count", lambda: 4)
    monkeypatch.setattr(cuda, "current_gpu", lambda: current)
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    assert machine.device(None) == torch.device("cuda", expected)
    with pytest.raises(gpuaug.SettingsError, match="finds 4 GPUs"):
        machine.device("cuda:4")


@pytest.mark.parametrize(("quota", "expected"), [("max 100000", 16), ("800000 100000", 2)])
def test_threads_are_this_ranks_share_of_the_usable_cores(monkeypatch, tmp_path, quota, expected):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert machine.threads() == expected


def test_triton_on_the_cpu_needs_the_interpreter(monkeypatch, small):
    monkeypatch.setattr(machine, "interpreted", lambda: False)
    with pytest.raises(gpuaug.SettingsError, match="TRITON_INTERPRET=1"):
        gpuaug.Dataset(small, 1, device="cpu", backend="triton")


def test_it_works_without_triton_and_does_not_start_cuda(small):
    script = f"""
import sys
sys.modules["triton"] = None
import gpuaug, torch
assert not torch.cuda.is_initialized()
data = gpuaug.Dataset({str(small)!r}, 4, masks=gpuaug.MultiBlockMask())
print(len(list(data)), data.backend)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "6 torch\n"


@pytest.fixture
def compiled(monkeypatch):
    """A GPU's device, with Triton as it is outside the tests."""
    triton = pytest.importorskip("triton")
    monkeypatch.setattr(triton.knobs.runtime, "interpret", False)
    monkeypatch.delenv("CC", raising=False)
    for remembered in machine._note_fallback, toolchain._complaint:
        remembered.cache_clear()
    yield torch.device("cuda", 0)
    toolchain._complaint.cache_clear()


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_with_a_c_compiler_a_gpu_gets_triton(compiled):
    assert machine.backend("auto", compiled) == machine.backend("triton", compiled) == "triton"


@pytest.mark.parametrize("lacking", ["compiler", "named compiler", "headers"])
def test_without_one_auto_warns_once_and_triton_is_refused(
    monkeypatch, tmp_path, caplog, compiled, lacking
):
    if lacking == "headers":
        monkeypatch.setattr(sysconfig, "get_path", lambda *args: tmp_path)
    else:
        monkeypatch.setenv("PATH" if lacking == "compiler" else "CC", str(tmp_path / "none"))
    monkeypatch.setattr(toolchain, "is_prebuilt", lambda: False)
    assert [machine.backend("auto", compiled) for _ in range(2)] == ["torch", "torch"]
    (warning,) = caplog.messages
    assert "apt-get install gcc python3-dev" in warning
    with pytest.raises(gpuaug.SettingsError, match="apt-get install gcc python3-dev"):
        machine.backend("triton", compiled)
    monkeypatch.setattr(toolchain, "is_prebuilt", lambda: True)
    assert machine.backend("triton", compiled) == "triton"
