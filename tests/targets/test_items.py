"""Targets in the items of map-style datasets, in the forms that libraries give them."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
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
        ((PHOTO, opened(encode(GREY, "WEBP", lossless=True))), "1"),
    ],
)
def test_a_map_is_neither_the_image_nor_the_label(item, name):
    batch = delivered(item, name, LabelMap())
    assert batch.targets[name].tolist() == [CLASSES.tolist()]
    assert batch.labels.tolist() == [-100]


def test_a_label_beside_a_target_is_kept():
    assert delivered({"image": PHOTO, "label": 1, "n": 1}, "n", Values()).labels.tolist() == [1]
    assert delivered((PHOTO, 0.5), "1", Values()).targets["1"].tolist() == [0.5]


def test_a_dict_that_holds_a_target_is_no_label():
    batch = delivered((PHOTO, {"boxes": BOX, "labels": [3]}), "1.boxes", Boxes())
    assert (batch.labels.tolist(), batch.targets["1.boxes"][0]["boxes"].tolist()) == ([-100], BOX)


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


def loaded(data):
    image = opened(data)
    image.load()
    return image


@pytest.mark.parametrize(
    "content",
    [
        loaded(encode(GREY, "WEBP")),
        opened(encode(GREY, "WEBP")).convert("L"),
        opened(encode(GREY)).convert("L"),
        encode(GREY, "WEBP", xmp=b"VP8L"),
        encode(GREY, "WEBP", save_all=True, append_images=[GREY.point(lambda _: 9)]),
        encode(GREY, "JPEG2000", quality_layers=[4]),
    ],
    ids=range(6),
)
def test_a_map_that_may_be_lossy_is_refused_in_any_form(content):
    with pytest.raises(gpuaug.DataError, match="lossy"):
        delivered({"image": PHOTO, "it": content}, "it", LabelMap())


def test_a_jpeg_that_went_through_a_threshold_is_a_map():
    mask = opened(encode(GREY)).point(lambda level: 255 * (level > 1))
    found = delivered((PHOTO, mask), "1", LabelMap()).targets["1"]
    assert found.tolist() == [np.asarray(mask).tolist()]
