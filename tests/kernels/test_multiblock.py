"""Check 1 for the mask kernel: it equals its twin on the host, which tests/masks examines."""

import pytest
import torch

from gpuaug import MultiBlockMask
from gpuaug.core.philox import RandomKey
from gpuaug.masks.multiblock import MultiBlockSampler
from tests.conftest import KERNEL_DEVICE
from tests.support.mutants import plant
from tests.support.references import assert_same

pytest.importorskip("triton")
from gpuaug.kernels import multiblock

pytestmark = pytest.mark.kernel

CASES = {
    "default": (MultiBlockMask(), (224, 224)),
    "published": (MultiBlockMask.published(14), (224, 224)),
    "padded": (MultiBlockMask(keep="all", num_contexts=2, context_scale=(0.3, 0.9)), (96, 176)),
    "redrawn targets": (MultiBlockMask(keep=100, target_size=6), (224, 224)),
    "completed": (MultiBlockMask(keep=30, num_targets=1, context_scale=(0.1, 0.1)), (128, 128)),
    "many patches": (MultiBlockMask(14, num_targets=2), (518, 518)),
    "two patches": (MultiBlockMask(num_targets=1), (16, 32)),
}


def compare(sampler, inputs):
    kernel = sampler.fields(inputs, torch.device(KERNEL_DEVICE), "triton")
    assert_same(kernel, sampler.fields(inputs, torch.device("cpu"), "cpu"))
    return kernel


@pytest.mark.parametrize("case", CASES)
def test_the_kernel_equals_the_host(case):
    sampler, rows = MultiBlockSampler(*CASES[case]), 2 if case == "completed" else 6
    compare(sampler, sampler.inputs(RandomKey(7, 3, 104), rows, RandomKey(7, 3, 100)))


@pytest.mark.parametrize(
    ("seed", "epoch", "first"),
    [(2**64 - 1, 2**24 - 1, 2**40), (2**31, 2**23, 2**32 - 1), (1, 0, 2**31 - 1)],
)
def test_large_seeds_epochs_and_positions(seed, epoch, first):
    sampler = MultiBlockSampler(*CASES["default"])
    key = RandomKey(seed, epoch, first)
    compare(sampler, sampler.inputs(key, 2, key))


def test_targets_that_never_leave_room_are_stacked():
    sampler = MultiBlockSampler(MultiBlockMask(keep="all", target_size=6), (224, 224))
    key = RandomKey(0, 0, 0)
    masks = compare(sampler, sampler.inputs(key, 1, key)._replace(min_context=160))
    first, *others = masks["target_masks"]
    assert all(torch.equal(first, other) for other in others)
    assert sorted([*first[0].tolist(), *masks["context_masks"][0][0].tolist()]) == [*range(196)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("seen &= ~taken", "seen &= patch >= 0"),
        ("inside, patch < area", "inside, patch < area - 1"),
    ],
    ids=["overlap", "index unwritten"],
)
def test_the_comparison_catches_a_planted_fault(monkeypatch, tmp_path, old, new):
    plant(monkeypatch, tmp_path, multiblock, "multiblock", old, new)
    with pytest.raises(AssertionError, match="values differ"):
        test_the_kernel_equals_the_host("default")
