"""Augment on images that another library decoded."""

import gc
import subprocess
import sys
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug.backends.gpu import in_place
from gpuaug.backends.gpu.backend import GpuPass
from gpuaug.core.system import cuda
from gpuaug.decode.photos import Arrays
from tests.support.paths import ROOT
from tests.support.references import assert_same
from tests.support.shards import picture

VIEWS = gpuaug.Views(
    [gpuaug.RandomResizedCrop(16), gpuaug.RandomHorizontalFlip()],
    [gpuaug.Resize(9), gpuaug.RandomCrop(8, 2), gpuaug.RandomVerticalFlip()],
)
RAGGED = [np.array(picture(i, 20 + 9 * i, 70 - 5 * i)) for i in range(4)]
DENSE = np.stack([picture(i) for i in range(3)])


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def owned(arrays, device):
    return [torch.tensor(array, device=device) for array in arrays]


def pitched(tensor):
    height, width, _ = tensor.shape
    rows = torch.zeros((height, 3 * width + 13), dtype=torch.uint8, device=tensor.device)
    return rows[:, 5:-8].view(height, width, 3).copy_(tensor)


def invert_before_reading(monkeypatch, tensors):
    """Change the producer's memory at the last moment. A copy would keep the old pixels."""

    def late(read):
        def inverting(*arguments):
            for tensor in tensors:
                tensor.bitwise_not_()
            return read(*arguments)

        return inverting

    monkeypatch.setattr(GpuPass, "resize", late(GpuPass.resize))
    monkeypatch.setattr(Arrays, "fill", late(Arrays.fill))


@pytest.mark.parametrize("form", ["ragged", "pitched", "dense"])
def test_images_on_the_same_device_are_read_where_they_lie(place, monkeypatch, form):
    if place == {"backend": "cpu", "device": "cuda"}:
        pytest.skip("the CPU backend works on the host")
    arrays, augment = DENSE if form == "dense" else RAGGED, gpuaug.Augment(VIEWS, **place)
    right = augment([~array for array in arrays], seed=3)
    tensors = owned([DENSE] if form == "dense" else RAGGED, place["device"])
    tensors = [pitched(tensor) for tensor in tensors] if form == "pitched" else tensors
    invert_before_reading(monkeypatch, tensors)
    images = Foreign(tensors[0]) if form == "dense" else [Foreign(tensor) for tensor in tensors]
    assert_same(augment(images, seed=3), right)


@pytest.mark.parametrize(
    "steps", [VIEWS, [gpuaug.CenterCrop(60), gpuaug.Resize(16)]], ids=["inside", "padded"]
)
def test_other_layouts_give_the_same_images(place, steps):
    augment, (a, b, c, d) = gpuaug.Augment(steps, **place), owned(RAGGED, place["device"])
    right = augment(RAGGED, seed=1)
    assert_same(augment([Foreign(tensor) for tensor in (a, b, c, d)], seed=1), right)
    mixed = a.permute(2, 0, 1).contiguous(), torch.cat([b, b[..., :1]], 2), c, d
    assert_same(augment([Foreign(tensor) for tensor in mixed], seed=1), right)


def test_an_image_three_pixels_high_is_not_taken_for_planes():
    flat = np.array(picture(0, 3, 4))
    found = gpuaug.Augment([])([Foreign(torch.tensor(flat))])
    assert torch.equal(found, gpuaug.Augment([])([flat]))


@pytest.mark.kernel
def test_the_guard_sees_a_read_beyond_an_image_in_place(on_kernel, monkeypatch):
    if on_kernel["device"] != "cpu":
        pytest.skip("only the interpreter checks bounds")
    locate = in_place.locate

    def one_row_late(pictures, geometry):
        pixels, crops = locate(pictures, geometry)
        crops[:, -1, 1] += crops[:, -1, 2]
        return pixels, crops

    monkeypatch.setattr(in_place, "locate", one_row_late)
    with pytest.raises(Exception, match="load out of bounds"):
        gpuaug.Augment(gpuaug.Resize((8, 8)), **on_kernel)(owned(RAGGED, "cpu"))


@pytest.mark.kernel
def test_borrowed_memory_is_held_until_the_gpu_has_read_it(on_kernel, monkeypatch):
    events, hold = [], cuda.hold

    def event(blocking):
        events.append(SimpleNamespace(record=lambda stream: None, query=lambda: False))
        return events[-1]

    def hold_as_on_a_gpu(borrowed, device):
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "Event", event)
            patch.setattr(torch.cuda, "device", nullcontext)
            patch.setattr(torch.cuda, "current_stream", lambda device: None)
            hold(borrowed, torch.device("cuda"))

    def call():
        memory = RAGGED[0].copy()
        gpuaug.Augment(gpuaug.Resize(4), **on_kernel)([Foreign(memory)])
        gc.collect()  # Triton 3.9's interpreter leaves a launch's arguments in a cycle.
        return weakref.ref(memory)

    monkeypatch.setattr(cuda, "hold", hold_as_on_a_gpu)
    monkeypatch.setattr(cuda, "_held", [])
    first, second = call(), call()
    assert first() is not None and second() is not None
    events[0].query = lambda: True
    call()
    assert first() is None and second() is not None


@pytest.mark.parametrize(
    ("images", "complaint"),
    [
        (Foreign(torch.zeros(2, 8, 8, 3)), "must be uint8"),
        (Foreign(torch.zeros((8, 8, 3), dtype=torch.uint8)), r"or a list of images, not \[8, 8, 3"),
        ([Foreign(np.zeros((8, 8, 3), ">u2"))], r"images\[0\] cannot be read by DLPack"),
        ({"images": RAGGED}, "or a list of images"),
    ],
)
def test_wrong_input_is_refused(images, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Augment([])(images)


def dali_batch(arrays, layout):
    dali = pytest.importorskip("nvidia.dali")

    @dali.pipeline_def(batch_size=len(arrays), num_threads=1, device_id=None)
    def graph():
        return dali.fn.external_source(lambda: list(arrays), layout=layout)

    return graph().run()[0]


def test_dalis_ragged_batch_is_read_where_it_lies(place, monkeypatch):
    batch, augment = dali_batch(RAGGED, "HWC"), gpuaug.Augment(VIEWS, **place)
    right = augment([~array for array in RAGGED], seed=2)
    tensors = [torch.from_numpy(np.asarray(batch[i])) for i in range(len(batch))]
    if place["device"] == "cpu":
        invert_before_reading(monkeypatch, tensors)
    else:  # These are on the host, so they are uploaded.
        for tensor in tensors:
            tensor.bitwise_not_()
    assert_same(augment(batch, seed=2), right)


def test_dalis_stated_layout_decides_where_both_readings_fit():
    narrow = np.array(picture(0, 9, 4))
    batch = dali_batch([narrow.transpose(2, 0, 1).copy()] * 2, "CHW")
    for images in batch, batch.as_tensor():
        assert torch.equal(gpuaug.Augment([])(images), gpuaug.Augment([])([narrow] * 2))


def test_the_dali_example_runs(synthetic):
    pytest.importorskip("nvidia.dali")
    command = [sys.executable, "-m", "examples.dali_decoder", *synthetic, "--steps", "2"]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    assert output.count("[32, 3, 224, 224]") == 2
