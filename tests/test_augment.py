import numpy as np
import pytest
import torch

import gpuaug
from tests.support.references import levels
from tests.support.shards import load, picture

STEPS = [gpuaug.RandomResizedCrop((16, 24)), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]


def planes(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()


def test_a_ragged_list_in_any_layout_equals_the_dataset(place):
    images = [picture(i, 20 + 9 * i, 70 - 5 * i) for i in range(4)]
    (batch,) = load(gpuaug.InMemory(images), transform=STEPS, seed=5, **place)
    mixed = [
        images[0],
        np.asarray(images[1]),
        planes(images[2]),
        planes(images[3]).permute(1, 2, 0),
    ]
    assert torch.equal(gpuaug.Augment(STEPS, **place)(mixed, seed=5), batch.images)


@pytest.mark.parametrize("steps", [STEPS, [gpuaug.CenterCrop(60), gpuaug.Resize(16)]])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_batch_equals_its_images_and_stays_on_its_device(place, steps, memory_format):
    images = [picture(i) for i in range(3)]
    batch = torch.stack([planes(image) for image in images]).to(place["device"])
    augment = gpuaug.Augment(steps, backend=place["backend"])
    found = augment(batch.contiguous(memory_format=memory_format), seed=1)
    assert found.device == batch.device
    assert torch.equal(found, gpuaug.Augment(steps, **place)(images, seed=1))


def test_grey_becomes_rgb(place):
    grey = torch.arange(48, dtype=torch.uint8).view(1, 1, 6, 8)
    found = levels(gpuaug.Augment([], **place)(grey)[0])
    np.testing.assert_allclose(found, grey[0, 0, :, :, None].expand(-1, -1, 3), atol=1e-3)


def test_calls_differ_and_follow_torchs_seed():
    augment, images = gpuaug.Augment(STEPS), [picture(0)]
    torch.manual_seed(0)
    first, second = augment(images), augment(images)
    torch.manual_seed(0)
    assert torch.equal(augment(images), first)
    assert not torch.equal(first, second)


def test_it_works_inside_a_compiled_model():
    model, batch = torch.nn.Sequential(gpuaug.Augment(STEPS), torch.nn.ReLU()), planes(picture(0))
    results = []
    for run in model, torch.compile(model, backend="eager"):
        torch.manual_seed(0)
        results.append(run(batch[None]))
    assert torch.equal(*results)


@pytest.mark.parametrize(
    ("images", "complaint"),
    [
        (torch.zeros(2, 3, 8, 8), "must be uint8"),
        (torch.zeros(3, 8, 8, dtype=torch.uint8), r"\[B, 3, H, W\] or a list"),
        (torch.zeros(2, 5, 8, 8, dtype=torch.uint8), r"not \[5, 8, 8\]"),
        ([], "or a list"),
        (["cat.jpg"], r"images\[0\] must be a tensor"),
        ([picture(0), picture(0, 9, 9)], "several sizes"),
    ],
)
def test_wrong_input_is_refused(images, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Augment([gpuaug.Normalize()])(images)
