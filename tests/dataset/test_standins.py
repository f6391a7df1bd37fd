from itertools import islice

import pytest
import torch

import gpuaug
from gpuaug import PlaceholderBatches, SyntheticBatches
from tests.support.shards import TRAIN, load

FIXED = {
    "transform": gpuaug.RandomResizedCrop(128),
    "masks": gpuaug.MultiBlockMask(keep=20, target_size=3),
    "dtype": torch.float16,
}


def form(value):
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype, value.device, value.stride()
    if isinstance(value, dict):
        return {name: form(item) for name, item in value.items()}
    return [form(item) for item in value] if isinstance(value, list) else type(value)


@pytest.mark.parametrize("kind", [SyntheticBatches, PlaceholderBatches])
def test_a_stand_in_has_the_real_form_and_reads_nothing(small, place, kind):
    settings = FIXED | place | {"memory_format": torch.channels_last, "drop_last": True}
    real = load(small, **settings)
    with kind("no-such-{0..9}.tar", 4, **settings) as data:
        first, second = islice(data, 2)
    assert form(first) == form(next(iter(real)))
    assert first.images is second.images and (first.step, second.step) == (0, 1)
    assert data.stats().keys() == real.stats().keys()


def test_synthetic_batches_have_usable_values_and_epochs():
    data = SyntheticBatches(batch_size=64, classes=5, output=("images", "labels", "epoch"))
    assert len(list(data)) == len(data) == 100
    images, labels, epoch = next(iter(data))
    assert (epoch, set(labels.tolist())) == (1, set(range(5)))
    assert images.shape == (64, 3, 224, 224) and images.std() > 0.1


def test_placeholders_are_endless_and_minus_one():
    data = PlaceholderBatches(batch_size=2, **FIXED)
    *_, batch = islice(data, 500)
    for tensor in (
        batch.images,
        batch.labels,
        batch.boxes,
        *batch.context_masks,
        *batch.target_masks,
    ):
        assert (tensor == -1).all()
    assert not batch.valid.any()
    with pytest.raises(TypeError, match="endless"):
        len(data)


def test_named_shapes():
    shapes = {"audio": (2, 50), "id": ((), torch.int32), "keep": (7, torch.bool)}
    made, empty = (
        next(iter(kind(batch_size=30, shapes=shapes, classes=3, device="cpu")))
        for kind in (SyntheticBatches, PlaceholderBatches)
    )
    found = [(made[name].shape, made[name].dtype) for name in shapes]
    assert found == [((30, 2, 50), torch.float32), ((30,), torch.int32), ((30, 7), torch.bool)]
    assert form(made) == form(empty)
    assert set(made.id.tolist()) == {0, 1, 2} and made.audio.std() == pytest.approx(1, abs=0.1)
    assert (empty.audio == -1).all() and (empty.id == -1).all()


def test_token_targets_are_the_inputs_shifted_by_one():
    batch = next(iter(SyntheticBatches.tokens(3, 40, vocab_size=11)))
    assert torch.equal(batch.inputs[:, 1:], batch.targets[:, :-1])
    assert set(batch.inputs.flatten().tolist()) == set(range(11))
    for side in "inputs", "targets":
        assert batch[f"{side}_position"].tolist() == [list(range(40))] * 3
        assert batch[f"{side}_segmentation"].tolist() == [[1] * 40] * 3
    assert form(next(iter(PlaceholderBatches.tokens(3, 40)))) == form(batch)


def test_a_placeholder_rank_loads_the_loading_ranks_checkpoint(small):
    real, idle = load(small), PlaceholderBatches(batch_size=4, steps_per_epoch=6)
    list(islice(real, 4))
    idle.load_state_dict(real.state_dict())
    assert [batch.step for batch in idle] == [4, 5]
    with pytest.raises(gpuaug.SettingsError, match="not a Dataset's"):
        real.load_state_dict(idle.state_dict())


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"batch_size": None}, "batch_size"),
        ({"shapes": {"x": (1.5,)}}, "A side of 'x'"),
        ({"shapes": {"step": ()}}, "shapes must be"),
        ({"shapes": {"x": 1}, **TRAIN}, "no transform or masks"),
        ({"dtype": torch.int8}, "dtype"),
    ],
)
def test_wrong_settings_are_refused(settings, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        SyntheticBatches(**{"batch_size": 2} | settings)


def test_the_made_up_photos_are_large_enough_for_a_random_crop():
    data = gpuaug.SyntheticBatches(batch_size=1, transform=gpuaug.RandomCrop((8, 256)))
    assert next(iter(data)).images.shape == (1, 3, 8, 256)
