import sys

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


def test_a_jagged_batch_equals_its_images(place):
    images = [torch.from_numpy(np.array(picture(i, 9 + i, 8))) for i in range(2)]
    jagged = torch.nested.nested_tensor(images, layout=torch.jagged)
    augment = gpuaug.Augment(STEPS, **place)
    assert torch.equal(augment(jagged, seed=1), augment(images, seed=1))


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


@pytest.mark.parametrize("steps", [STEPS, [gpuaug.CenterCrop(11), gpuaug.Resize(4)]])
@pytest.mark.parametrize("shape", [(8, 9, 3), (3, 8, 9), (1, 8, 9), (8, 9, 4)])
def test_a_dense_batch_takes_no_python_for_each_image(monkeypatch, on_kernel, steps, shape):
    resize = pytest.importorskip("gpuaug.kernels.resize")
    monkeypatch.setattr(resize, "resize", lambda *args, **kwargs: None)
    augment = gpuaug.Augment([gpuaug.ToRGB(drop_extras=True), *steps], **on_kernel)

    def calls(rows):
        batch, events = torch.full((rows, *shape), 255, device=on_kernel["device"]).byte(), []
        sys.setprofile(lambda frame, event, argument: events.append(event))
        try:
            augment(batch, seed=0)
        finally:
            sys.setprofile(None)
        return len(events)

    calls(2)  # Compiles.
    assert calls(256) < calls(2) + 100


@pytest.mark.parametrize("steps", [STEPS, [gpuaug.RandomCrop(40, 9), gpuaug.Resize(16)]])
def test_a_strided_batch_equals_its_images(place, steps):
    whole = torch.from_numpy(np.stack([picture(i) for i in range(5)])).to(place["device"])
    augment = gpuaug.Augment(steps, **place)
    for batch in whole[1::2, 3:40, 5:50], whole[:1].expand(2, -1, -1, -1), whole[:2, :, ::2]:
        images = [image.cpu().numpy() for image in batch]
        assert torch.equal(augment(batch, seed=4), augment(images, seed=4))
