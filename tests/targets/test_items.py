"""Targets in the items of map-style datasets, in the forms that libraries give them."""

import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision import tv_tensors

import gpuaug
from gpuaug import Boxes, LabelMap, Values
from tests.support.shards import encode, load, picture

PHOTO = picture(0, 8, 12)
CLASSES = np.random.default_rng(0).integers(0, 4, (8, 12), np.uint8)
GREY = Image.fromarray(CLASSES)
PNG = encode(GREY, "PNG")
BOX = [[1, 2, 3, 4]]


def delivered(item, name, target):
    (batch,) = load([item], transform=[], targets={name: target})
    return batch


def opened(data):
    return Image.open(io.BytesIO(data))


@pytest.mark.parametrize(
    ("item", "name"),
    [
        ((PHOTO, GREY), "1"),
        ({"image": PHOTO, "label": torch.tensor(CLASSES, dtype=torch.bfloat16)}, "label"),
        ({"image": PHOTO, "annotation": {"bytes": PNG, "path": None}}, "annotation"),
        ({"image": PHOTO, "mask": np.frombuffer(PNG, np.uint8)}, "mask"),
        ({"img": PHOTO, "seg.png": PNG}, "seg.png"),
        ({"image": PHOTO, "mask": encode(GREY, "WEBP", lossless=True)}, "mask"),
    ],
)
def test_a_map_is_neither_the_image_nor_the_label(item, name):
    batch = delivered(item, name, LabelMap())
    assert batch.targets[name].tolist() == [CLASSES.tolist()]
    assert batch.labels.tolist() == [-100]


def test_a_label_beside_a_target_is_kept():
    assert delivered({"image": PHOTO, "label": 1, "n": 1}, "n", Values()).labels.tolist() == [1]
    assert delivered((PHOTO, 0.5), "1", Values()).targets["1"].tolist() == [0.5]


def test_boxes_are_found_within_a_dict():
    item = {"image": PHOTO, "objects": {"bbox": BOX}}
    (row,) = delivered(item, "objects.bbox", Boxes()).targets["objects.bbox"]
    assert row["boxes"].tolist() == BOX
    with pytest.raises(gpuaug.DataError, match=r"objects\.KEY"):
        delivered(item, "objects", Boxes())


@pytest.mark.parametrize(
    ("content", "target", "complaint"),
    [
        (opened(encode(GREY)), LabelMap(), "lossy JPEG"),
        (encode(GREY, "WEBP"), LabelMap(), "lossy WEBP"),
        (encode(GREY, "TIFF", compression="jpeg"), LabelMap(), "lossy TIFF"),
        ("masks/1.png", LabelMap(), "name with an extension"),
        (tv_tensors.BoundingBoxes(BOX, format="XYWH", canvas_size=(8, 12)), Boxes(), "are xywh"),
    ],
    ids=range(5),
)
def test_what_would_be_misread_is_refused(content, target, complaint):
    with pytest.raises(gpuaug.DataError, match=complaint):
        delivered({"image": PHOTO, "it": content}, "it", target)


def test_exif_turns_both_the_image_and_its_map_or_neither():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    file = encode(GREY, "PNG", exif=exif)
    for item in (file, file), (opened(file), opened(file)):
        batch = delivered(item, "1", LabelMap())
        assert torch.equal((255 * batch.images[:, 0]).round().long(), batch.targets["1"])
    for item in (file, opened(file)), (opened(file), file):
        with pytest.raises(gpuaug.DataError, match="Give both as files"):
            delivered(item, "1", LabelMap())
