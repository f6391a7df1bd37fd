"""In tests, a value of a batch that nothing wrote is NaN, and so fails any comparison."""

import pytest
import torch

import gpuaug
from gpuaug.backends.cpu import resize_cpu
from tests.support.shards import load, picture

FORMATS = [
    {"dtype": torch.float32},
    {"dtype": torch.float16, "memory_format": torch.channels_last},
    {"dtype": torch.bfloat16},
]


def stop_writing(monkeypatch, place):
    if place["backend"] == "triton":
        monkeypatch.setattr("gpuaug.kernels.resize.resize", lambda *args, **kwargs: None)
    else:
        monkeypatch.setattr(resize_cpu, "resize", lambda *args: None)


@pytest.mark.parametrize("formats", FORMATS)
def test_a_datasets_unwritten_images_are_nan_even_in_reused_memory(monkeypatch, place, formats):
    data = load(gpuaug.InMemory([picture(0)] * 4), 2, **formats, **place)
    assert [bool(batch.images.isfinite().all()) for batch in data] == [True, True]
    stop_writing(monkeypatch, place)
    assert [bool(batch.images.isnan().all()) for batch in data] == [True, True]


@pytest.mark.parametrize("formats", FORMATS)
@pytest.mark.parametrize("dense", [False, True])
def test_augments_unwritten_images_are_nan(monkeypatch, place, formats, dense):
    batch = torch.zeros(2, 3, 9, 11, dtype=torch.uint8, device=place["device"])
    images = batch if dense else [picture(0), picture(1)]
    augment = gpuaug.Augment([gpuaug.Resize((16, 16))], **formats, **place)
    assert augment(images).isfinite().all()
    stop_writing(monkeypatch, place)
    assert augment(images).isnan().all()
