import os
import shutil
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

import gpuaug
from gpuaug.core.system import cuda, machine, toolchain
from tests.conftest import GPU


@pytest.fixture
def gpus(monkeypatch):
    """Four GPUs, on which `set_device` makes a context as torch's does."""
    state = SimpleNamespace(current=0, contexts=set())

    def set_device(device):
        state.current = torch.device(device).index
        state.contexts.add(state.current)

    fakes = {
        "is_available": lambda: True,
        "device_count": lambda: 4,
        "current_device": lambda: state.current,
        "get_device_capability": lambda device: (7, 5),
        "set_device": set_device,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(cuda, "has_context", state.contexts.__contains__)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return state


@pytest.mark.parametrize(
    ("local_rank", "chosen", "tensors", "expected"),
    [
        pytest.param(3, None, [], 3, id="nothing chosen"),
        pytest.param(5, None, [], 1, id="more ranks than GPUs"),
        pytest.param(3, 2, [], 2, id="set_device"),
        pytest.param(3, 0, [], 0, id="set_device(0)"),
        pytest.param(0, None, [2], 2, id="only the model was moved"),
        pytest.param(3, None, [0, 3], 3, id="a checkpoint was loaded onto GPU 0 too"),
    ],
)
def test_the_default_device_is_this_ranks_gpu(gpus, local_rank, chosen, tensors, expected):
    os.environ.update(LOCAL_RANK=str(local_rank), LOCAL_WORLD_SIZE="8")
    if chosen is not None:
        torch.cuda.set_device(f"cuda:{chosen}")
    gpus.contexts.update(tensors)
    assert machine.device(None) == machine.device("cuda") == torch.device("cuda", expected)
    with pytest.raises(gpuaug.SettingsError, match="finds 4 GPUs"):
        machine.device("cuda:4")


def test_without_ranks_the_default_device_is_torchs_current_one(gpus):
    gpus.contexts.add(2)
    assert machine.device(None) == torch.device("cuda", 0)


@pytest.mark.filterwarnings("ignore:.*tensorboardX")
@pytest.mark.parametrize("face", ["Trainer", "Fabric"])
@pytest.mark.parametrize("devices", [[1, 0], [2, 3, 0], [0, 2]], ids=str)
def test_under_lightning_the_default_device_is_the_models(gpus, face, devices):
    import lightning

    for rank, gpu in enumerate(devices):
        gpus.current = 0
        gpus.contexts.clear()
        os.environ.update(LOCAL_RANK=str(rank), WORLD_SIZE=str(len(devices)))
        strategy = getattr(lightning, face)(accelerator="cuda", devices=devices).strategy
        strategy.accelerator.setup_device(strategy.root_device)
        assert machine.device(None) == strategy.root_device == torch.device("cuda", gpu)


@pytest.mark.parametrize(("bound", "contexts"), [(1, [0]), (0, [0, 1]), (0, [])])
def test_the_process_groups_gpu_outweighs_the_contexts(gpus, bound, contexts):
    os.environ["LOCAL_RANK"] = "1"
    gpus.contexts.update(contexts)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.group.WORLD.bound_device_id = torch.device("cuda", bound)
        assert machine.device(None) == torch.device("cuda", bound)
    finally:
        dist.destroy_process_group()


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a GPU build of torch")
def test_this_torch_can_be_asked_for_its_contexts():
    assert callable(torch._C._cuda_hasPrimaryContext)


@pytest.mark.kernel
@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_choosing_gpu_0_leaves_a_context_there_and_asking_does_not():
    script = """
import torch
from gpuaug.core.system import cuda
machine.device(None)
print(cuda.has_context(0), torch.cuda.set_device(0), cuda.has_context(0))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False None True\n"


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
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "6 cpu\n"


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
    assert [machine.backend("auto", compiled) for _ in range(2)] == ["cpu", "cpu"]
    (warning,) = caplog.messages
    assert "apt-get install gcc python3-dev" in warning
    with pytest.raises(gpuaug.SettingsError, match="apt-get install gcc python3-dev"):
        machine.backend("triton", compiled)
    monkeypatch.setattr(toolchain, "is_prebuilt", lambda: True)
    assert machine.backend("triton", compiled) == "triton"


@pytest.mark.parametrize(
    ("triton", "cause"),
    [
        (None, "Triton cannot be imported"),
        (SimpleNamespace(), "this one is of no version"),
        (SimpleNamespace(__version__="3.4.0+gitc817b9b6"), "3.5 or later, and this one is 3.4.0"),
    ],
    ids=["missing", "left over", "old"],
)
def test_without_a_fit_triton_auto_warns_once_and_triton_is_refused(
    monkeypatch, caplog, compiled, triton, cause
):
    monkeypatch.setitem(sys.modules, "triton", triton)
    assert machine.backend("auto", torch.device("cpu")) == "cpu"
    assert not caplog.messages
    assert [machine.backend("auto", compiled) for _ in range(2)] == ["cpu", "cpu"]
    (warning,) = caplog.messages
    assert cause in warning
    for device in compiled, torch.device("cpu"):
        with pytest.raises(gpuaug.SettingsError, match=cause):
            machine.backend("triton", device)


@pytest.mark.parametrize("version", ["3.5.0", "3.5.1+rocm7.1.0.gita272dfa8", "3.10.0", "4.0.0"])
def test_other_builds_of_triton_are_fit(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__=version))
    assert toolchain.unfit_triton() is None
