"""What holds for every kind of mask."""

import pickle

import pytest
import torch

import gpuaug
from gpuaug import BlockwiseMask, MultiBlockMask, RandomPatchMask, TubeMask
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.batch_step import BatchContext
from tests.support.references import assert_same
from tests.support.shards import load

CPU = torch.device("cpu")
CLIP = 4, 224, 224

# Settings, a shape, and the fields that no cut touches, each with a row per sample.
UNCUT = {
    "random": (RandomPatchMask(), (224, 224), lambda b: [*b.values()]),
    "tube": (TubeMask(), CLIP, lambda b: b["target_unions"]),
    "published tube": (TubeMask.published(), CLIP, lambda b: b["target_unions"]),
    "blockwise": (
        BlockwiseMask(probability=0.3),
        (224, 224),
        lambda b: b["collated_masks"].chunk(2),
    ),
}


def uncut(case, seed=1, epoch=2, positions=range(1000, 1023)):
    masks, shape, pick = UNCUT[case]
    key = RandomKey(seed, epoch, positions.start)
    fields = masks.sampler(shape, 2).draw(BatchContext(key, len(positions), 1000, CPU, "cpu"))
    assert tuple(fields) == masks.fields
    return torch.cat(pick(fields), dim=1)


@pytest.mark.parametrize("case", UNCUT)
def test_the_world_size_changes_no_uncut_mask(case):
    shares = range(1000, 1001), range(1001, 1008), range(1008, 1023)
    assert torch.equal(torch.cat([uncut(case, positions=share) for share in shares]), uncut(case))


@pytest.mark.parametrize("case", UNCUT)
def test_the_seed_and_the_epoch_change_the_masks(case):
    for other in uncut(case, seed=2), uncut(case, epoch=3):
        assert (other != uncut(case)).any(1).sum() > 11


@pytest.mark.parametrize(
    "masks", [RandomPatchMask(2), BlockwiseMask(2), BlockwiseMask.published(2)]
)
def test_sample_gives_a_datasets_masks(small, masks):
    data = load(small, masks=masks, seed=3, drop_last=True, output=masks.fields)
    for dataset in pickle.loads(pickle.dumps(data)), data:
        expected = [masks.sample(4, 16, seed=3, step=step, device="cpu") for step in range(5)]
        assert_same([list(fields) for fields in dataset], [[*b.values()] for b in expected])


@pytest.mark.parametrize("kind", [MultiBlockMask, TubeMask, BlockwiseMask])
def test_a_repr_is_the_call_that_makes_the_masks(kind):
    for masks in kind(14), kind.published(14):
        assert eval(repr(masks), vars(gpuaug).copy()) == masks
    assert kind.published(14) != kind(14)


@pytest.mark.parametrize("kind", [MultiBlockMask, RandomPatchMask, BlockwiseMask])
def test_a_mask_for_images_refuses_clips(kind):
    with pytest.raises(gpuaug.SettingsError, match=f"{kind.__name__} .* not clips of 4x224x224"):
        kind().sample(1, CLIP)


@pytest.mark.parametrize(
    ("masks", "complaint"),
    [
        (TubeMask(), "not images of 224x224"),
        (RandomPatchMask(15), "does not divide"),
        (RandomPatchMask(1), "Raise patch_size"),
        (RandomPatchMask(ratio=0.999), "keeps none of 196"),
        (BlockwiseMask(224), "No block fits"),
        (BlockwiseMask(ratio=(0.001, 0.002)), "masks none"),
    ],
)
def test_settings_that_do_not_fit_the_images_fail_in_the_constructor(small, masks, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Dataset(small, 4, masks=masks)


@pytest.mark.parametrize(
    ("kind", "name", "values"),
    [
        (RandomPatchMask, "patch_size", [0, 16.0]),
        (RandomPatchMask, "ratio", [0, 1, 75, float("nan"), "0.75", (0.1, 0.5)]),
        (BlockwiseMask, "patch_size", [0]),
        (BlockwiseMask, "ratio", [0.3, (0.5, 0.1), (0.1, 1.5)]),
        (BlockwiseMask, "probability", [0, 1.5, True]),
        (TubeMask, "patch_size", [0]),
        (TubeMask, "tubelet_size", [0]),
        (TubeMask, "aspect", [1, (0, 1)]),
        (TubeMask, "blocks", [8, [], (8, 0.15), [(0.15, 8)], [(8, 2)], [(1, 0.1)] * 17]),
    ],
)
def test_wrong_settings_are_refused_by_name(kind, name, values):
    for value in values:
        with pytest.raises(gpuaug.SettingsError, match=name):
            kind(**{name: value})
