import logging
import os
import signal

import pytest
import torch

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Its import would ask PyPI for a newer release.
GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is imported.

import gpuaug  # noqa: E402
from tests.support.poison import poison_host_batches  # noqa: E402
from tests.support.shards import photo_shard  # noqa: E402

pytest_plugins = ["tests.support.extras", "tests.support.slow"]

KERNEL_DEVICE = "cuda" if GPU else "cpu"
_PLACES = [
    pytest.param({"backend": "cpu", "device": "cpu"}, id="cpu"),
    pytest.param(
        {"backend": "triton", "device": KERNEL_DEVICE},
        id=f"triton-{KERNEL_DEVICE}",
        marks=pytest.mark.kernel,
    ),
]
if GPU:
    cpu_to_gpu = {"backend": "cpu", "device": "cuda"}
    _PLACES.append(pytest.param(cpu_to_gpu, id="cpu-to-cuda", marks=pytest.mark.kernel))


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUAUG_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        of_torchrun = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR"
        for name in [*of_torchrun, *(name for name in os.environ if name.startswith("SLURM_"))]:
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _seeded():
    """A Dataset without a seed takes torch's, which is random in a new process."""
    torch.default_generator.manual_seed(0)


@pytest.fixture(autouse=True)
def _poisoned_batches(monkeypatch):
    poison_host_batches(monkeypatch)


@pytest.fixture(autouse=True)
def _checked_kernels(request, monkeypatch):
    """Every kernel in every test runs on poisoned outputs and, if interpreted, bounds-checked."""
    if request.node.get_closest_marker("kernel"):
        pytest.importorskip("triton")
        from tests.support import interpreter

        interpreter.poison(monkeypatch)
        if not GPU:
            interpreter.guard(monkeypatch)


@pytest.fixture(params=_PLACES)
def place(request):
    """Keywords for each backend and device that this machine has."""
    return request.param


@pytest.fixture
def on_kernel():
    return {"backend": "triton", "device": KERNEL_DEVICE}


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A folder of three shards with 10, 0 and 13 small JPEGs. Keys and labels count from 0."""
    folder = tmp_path_factory.mktemp("small")
    for i, numbers in enumerate([range(10), range(0), range(10, 23)]):
        photo_shard(folder / f"small-{i}.tar", numbers)
    return folder


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    return gpuaug.synthetic_shards(tmp_path_factory.mktemp("synthetic"), samples=16, shards=2)


@pytest.fixture(scope="session")
def real():
    """Plain tars of real photos as .jpg members."""
    if not os.environ.get("GPUAUG_TEST_SHARDS"):
        pytest.skip("GPUAUG_TEST_SHARDS names no real photos")
    return os.environ["GPUAUG_TEST_SHARDS"]


def pytest_sessionstart():
    # What a test finds in the log must not depend on whether the machine code is cached yet.
    logging.getLogger("gpuaug").addFilter(lambda record: record.module != "compiling")
    # A shell's background job ignores Ctrl-C, which tests send to themselves and their children.
    signal.signal(signal.SIGINT, signal.default_int_handler)
