"""Checks 1 and 3 for the random, tube and blockwise kernels.

Each equals its twin on the host, which tests/masks examines, and never makes the host wait.
"""

import importlib

import pytest
import torch

from gpuaug import BlockwiseMask, RandomPatchMask, TubeMask
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.batch_step import BatchContext
from gpuaug.masks import tube
from tests.conftest import GPU, KERNEL_DEVICE
from tests.support.mutants import plant
from tests.support.references import assert_same

pytestmark = pytest.mark.kernel

CPU, DEVICE = torch.device("cpu"), torch.device(KERNEL_DEVICE)
CASES = {
    "random": (RandomPatchMask(), (224, 224)),
    "random, many patches": (RandomPatchMask(14, ratio=0.1), (518, 518)),
    "random, two patches": (RandomPatchMask(ratio=0.5), (16, 32)),
    "tube": (TubeMask(), (16, 256, 256)),
    "tube, published": (TubeMask.published(blocks=[(3, 0.3)]), (6, 96, 176)),
    "tube, redrawn": (TubeMask(blocks=[(4, 0.35)] * 2), (2, 16, 48)),
    "blockwise": (BlockwiseMask(), (224, 224)),
    "blockwise, completed": (BlockwiseMask(ratio=(0.9, 1)), (32, 48)),
    "blockwise, short": (BlockwiseMask.published(ratio=(0.9, 1)), (32, 48)),
    "blockwise, published": (BlockwiseMask.published(14), (518, 224)),
    "blockwise, nothing masked": (BlockwiseMask.published(probability=0.1), (224, 224)),
}
ONE_OF_EACH = ["random", "tube, published", "blockwise"]
# The interpreter takes a tenth of a second for a row.
POSITIONS = range(2**32 - 1, 2**32 + (200 if GPU else 1))


def draw(case, device, backend):
    """With the largest seed and epoch, and positions on both sides of 32 bits."""
    masks, shape = CASES[case]
    key = RandomKey(2**64 - 1, 2**24 - 1, POSITIONS.start)
    context = BatchContext(key, len(POSITIONS), 5, device, backend)
    return masks.sampler(shape, 2).draw(context)


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_equals_the_host(case):
    assert_same(draw(case, DEVICE, "triton"), draw(case, CPU, "cpu"))


def test_tubes_that_never_leave_room_are_stacked():
    key = RandomKey(0, 0, 0)
    (tubes,) = TubeMask(blocks=[(1, 0.5)]).sampler((2, 16, 32)).inputs(key, 1, key)
    tubes = tubes._replace(blocks=10, tries=1)
    assert tube.place(tubes, redraw=False).all()
    context, target, union = tube.on_device(tubes, DEVICE)
    assert_same([context, target, union], list(tube.on_host(tubes, CPU)))
    assert sorted([context.item(), target.item()]) == [0, 1]


@pytest.mark.parametrize(
    ("name", "case", "old", "new"),
    [
        ("random_patch", "random", "width + patch - so_far", "patch"),
        ("tube", "tube, redrawn", "attempt += 1", "attempt += 2"),
        ("blockwise", "blockwise, completed", "complete != 0", "complete == 2"),
    ],
    ids=["restore order", "other redraw", "not completed"],
)
def test_the_comparison_catches_a_planted_fault(monkeypatch, tmp_path, name, case, old, new):
    """These also run on a GPU, so each must stay in bounds, where the interpreter holds it."""
    plant(monkeypatch, tmp_path, importlib.import_module(f"gpuaug.kernels.{name}"), name, old, new)
    with pytest.raises(AssertionError, match="values differ"):
        test_the_kernel_equals_the_host(case)


@pytest.mark.skipif(GPU, reason="on a GPU, it would write into memory that is not its own")
def test_the_bounds_check_catches_a_planted_uncut_row(monkeypatch, tmp_path):
    import triton

    module = importlib.import_module("gpuaug.kernels.tube")
    plant(monkeypatch, tmp_path, module, "tube", "kept & (index < length)", "kept")
    with pytest.raises(triton.TritonError, match="store out of bounds"):
        test_the_kernel_equals_the_host("tube, published")


@pytest.mark.skipif(GPU, reason="only the interpreter widens a mask")
def test_a_planted_mask_that_the_newest_interpreter_refuses_is_caught(monkeypatch, tmp_path):
    import triton

    module = importlib.import_module("gpuaug.kernels.tube")
    plant(monkeypatch, tmp_path, module, "tube", "taken, in_grid)", "taken, in_grid & is_target)")
    with pytest.raises(triton.TritonError, match="store under a mask of int32"):
        test_the_kernel_equals_the_host("tube, published")


@pytest.mark.skipif(GPU, reason="the guard needs the interpreter")
def test_a_planted_launch_that_leaves_fusion_to_triton_is_caught(monkeypatch):
    from gpuaug.kernels import random_patch

    monkeypatch.setattr(random_patch, "launch_options", lambda *args, **kwargs: {"BLOCK": 256})
    with pytest.raises(TypeError, match="_random_patch must set enable_fp_fusion"):
        test_the_kernel_equals_the_host("random")


@pytest.mark.skipif(GPU, reason="the simulator needs the interpreter")
@pytest.mark.parametrize("backend", ["triton", "cpu"])
@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_a_simulated_gpu_is_never_waited_for(monkeypatch, case, backend):
    from tests.support.simulator import SimulatedGpu

    expected = draw(case, CPU, "cpu")
    with SimulatedGpu(monkeypatch) as gpu:
        fields = draw(case, torch.device("cuda", 0), backend)
    assert not gpu.compute.done and gpu.launches == (backend == "triton")
    with pytest.raises(AssertionError, match="values differ"):
        assert_same(fields, expected)
    gpu.compute.run()
    assert_same(fields, expected)


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("backend", ["triton", "cpu"])
@pytest.mark.parametrize("case", ONE_OF_EACH)
def test_a_real_gpu_is_never_waited_for(case, backend):
    draw(case, DEVICE, backend)  # Compiles.
    torch.cuda.set_sync_debug_mode("error")
    try:
        fields = draw(case, DEVICE, backend)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same(fields, draw(case, CPU, "cpu"))
