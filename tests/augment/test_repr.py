"""What repr() shows of a transform and of a batch."""

import pytest
import torch

import gpuaug
from gpuaug import Augment, CenterCrop, RandomApply, RandomSolarize, Resize, Views


@pytest.mark.parametrize(
    "value",
    [
        Views([Resize(8), CenterCrop(4)], RandomApply([RandomSolarize(128)])),
        Augment(Views(Resize(8)), device="cpu", dtype=torch.float16, backend="triton"),
        Augment([Resize(8), CenterCrop(4)], memory_format=torch.channels_last),
    ],
)
def test_a_transform_shows_the_call_that_builds_it(value):
    assert repr(eval(repr(value), vars(gpuaug) | {"torch": torch})) == repr(value)


def test_a_batch_shows_shapes_and_reads_no_values():
    images = [torch.empty(4, 3, 8, 8, device="meta")]
    batch = gpuaug.Batch(images=images, sample_keys=list("abcd"), fields={"txt": ["x"]})
    assert repr(batch) == (
        "Batch(images=[<float32 [4, 3, 8, 8] on meta>], "
        "sample_keys=['a', 'b', 'c', ... 4 in all], fields={'txt': ['x']})"
    )
