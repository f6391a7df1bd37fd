"""torchvision's steps for boxes do to a Boxes target what they do to BoundingBoxes."""

import pickle

import pytest
import torch
from PIL import ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from tests.fixtures import make_library_pickles
from tests.support.shards import load, picture

BOXES = [[10, 8, 30, 20], [12, 10, 3, 24], [20, 20, 6, 6], [0, 0, 6, 30], [50, 30, 14, 18]]
ITEMS = [{"image": picture(0), "boxes": BOXES, "classes": [0, 1, 2, 3, 4]}]
CROP = v2.CenterCrop((40, 56))
SANITIZE = v2.SanitizeBoundingBoxes(min_size=4)


def dataset(steps, **settings):
    boxes = gpuaug.Boxes("xywh", carry="classes", **settings)
    return load(ITEMS, 1, transform=steps, targets={"boxes": boxes}, label=None)


@pytest.mark.parametrize(
    "steps",
    [
        [v2.ConvertBoundingBoxFormat("XYXY"), CROP, v2.ClampBoundingBoxes()],
        [v2.ConvertBoundingBoxFormat("XYXY"), CROP, v2.ConvertBoundingBoxFormat("CXCYWH")],
        [CROP, SANITIZE, v2.RandomHorizontalFlip(1)],
        [CROP, v2.SanitizeBoundingBoxes(min_area=65)],
        [v2.SanitizeBoundingBoxes(), v2.Resize((24, 32)), SANITIZE],
    ],
)
def test_the_boxes_and_their_classes_are_torchvisions(steps):
    boxes = tv_tensors.BoundingBoxes(torch.tensor(BOXES) * 1.0, format="XYWH", canvas_size=(48, 64))
    _, right = v2.Compose(steps)(picture(0), {"boxes": boxes, "labels": torch.arange(5)})
    (batch,) = pickle.loads(pickle.dumps(dataset(v2.Compose(steps))))
    (row,) = batch.targets["boxes"]
    assert row["boxes"].tolist() == right["boxes"].tolist()
    assert row["classes"].tolist() == right["labels"].tolist()


def test_the_steps_that_were_stored_still_load():
    assert pickle.loads(make_library_pickles.FILE.read_bytes()) == make_library_pickles.steps()


def test_a_stricter_boxes_target_still_applies():
    (batch,) = dataset([CROP, SANITIZE], min_size=7)
    assert batch.targets["boxes"][0]["classes"].tolist() == [0, 4]


@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomChoice([v2.Compose([CROP, SANITIZE]), CROP])],
        [gpuaug.Views([CROP, SANITIZE, v2.ConvertBoundingBoxFormat("XYWH")], [CROP])],
        [SANITIZE, gpuaug.ToRGB(), CROP],
    ],
    ids=["nested", "in one view", "first"],
)
def test_steps_that_agree_with_the_target_may_stand_anywhere(steps):
    (batch,) = dataset(steps, min_size=4)
    rows = batch.targets["boxes"]
    (row,) = rows[0] if isinstance(batch.images, list) else rows
    assert row["classes"].tolist() == [0, 2, 4]


def test_a_box_step_between_two_functions_moves_no_draw():
    first, *rest = v2.Lambda(ImageOps.invert), v2.Lambda(ImageOps.flip), v2.RandomCrop(8)
    found = gpuaug.Augment([first, SANITIZE, *rest])([picture(0)], seed=0)
    assert torch.equal(found, gpuaug.Augment([first, *rest])([picture(0)], seed=0))


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([SANITIZE, CROP], "Move it after CenterCrop"),
        ([v2.RandomChoice([v2.Compose([CROP, SANITIZE]), CROP])], "Move it after RandomChoice"),
        ([CROP, v2.RandomApply([v2.RandomInvert(), SANITIZE])], "some samples only"),
        (
            [v2.RandomApply([v2.RandomInvert(), v2.ConvertBoundingBoxFormat("XYXY")])],
            "some samples",
        ),
        ([gpuaug.Views([CROP, SANITIZE], [CROP])], "Put those steps after Views"),
        ([v2.ConvertBoundingBoxFormat("XYWHR")], "xywhr"),
    ],
)
def test_what_would_give_other_boxes_is_refused(steps, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        dataset(steps)
