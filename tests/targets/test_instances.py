"""Stacks of instance masks, and what Boxes carry."""

import json
import pickle

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import Boxes, LabelMap
from tests.support.shards import encode, keys, load, picture, tar, write
from tests.targets.scenes import TARGETS, assert_objects_lie_on, scene
from tests.targets.test_pairs import npy

CROP = [gpuaug.RandomCrop(14, padding=3), gpuaug.RandomHorizontalFlip()]


def test_classes_and_masks_stay_in_step_with_the_kept_boxes_of_each_view():
    items = [scene(count) for count in (0, 1, 5, 5, 3, 5)]
    views = gpuaug.Views(CROP, [gpuaug.CenterCrop(8)])
    targets = pickle.loads(pickle.dumps(TARGETS))
    (batch,) = load(items, 6, transform=views, targets=targets, dtype=torch.uint8)
    for view, images in enumerate(batch.images):
        stacks = batch.targets["masks"][view]
        assert [len(stack) for stack in stacks] == [0, 1, 5, 5, 3, 5]
        rows = batch.targets["boxes_xyxy"][view]
        assert 0 < sum(len(row["kept"]) for row in rows) < 19
        for image, row, stack in zip(images, rows, stacks, strict=True):
            assert_objects_lie_on(image[0], row)
            assert torch.equal(stack[row["kept"]], row["masks"])
            assert (row["classes"].dtype, stack.dtype) == (torch.int64, torch.uint8)


def test_json_fields_and_npy_members_are_carried_in_one_type_for_the_batch(tmp_path):
    members = []
    for key, areas in enumerate([[], [24], [24.5, 7]]):
        item = scene(len(areas))
        fields = {"boxes": item["boxes_xyxy"], "area": areas, "pairs": [[1, 2]] * len(areas)}
        members += [
            (f"{key}.jpg", encode(picture(key, 24, 32))),
            (f"{key}.json", json.dumps(fields).encode()),
            (f"{key}.masks.npy", npy(item["masks"] if areas else np.array([]))),
        ]
    boxes = Boxes(carry=["json:area", "json:pairs", "masks.npy"])
    targets = {"json:boxes": boxes, "masks.npy": LabelMap()}
    (batch,) = load(write(tmp_path / "a.tar", tar(members)), 3, targets=targets)
    rows = batch.targets["json:boxes"]
    assert [row["json:area"].tolist() for row in rows] == [[], [24], [24.5, 7]]
    assert {row["json:area"].dtype for row in rows} == {torch.float32}
    assert [row["json:pairs"].shape for row in rows] == [(n, 2) for n in range(3)]
    assert [row["masks.npy"].shape for row in rows] == [(n, 16, 16) for n in range(3)]


def test_carried_labels_are_not_the_samples_label():
    items = [scene(2) | {"label": [4, 5]}]
    (batch,) = load(items, targets={"boxes_xyxy": Boxes(carry="label")})
    assert batch.targets["boxes_xyxy"][0]["label"].tolist() == [4, 5]
    assert batch.labels.tolist() == [-100]


def test_a_stack_of_one_mask_is_padded_as_a_stack():
    items = [scene(1), scene(1)]
    targets = {"masks": LabelMap(stacked=True)}
    (batch,) = load(items, transform=[gpuaug.Pad(2)], label=None, targets=targets)
    for stack, item in zip(batch.targets["masks"], items, strict=True):
        np.testing.assert_array_equal(stack, np.pad(item["masks"], [(0, 0), (2, 2), (2, 2)]))


RGB = np.array(picture(0, 24, 32))
PICTURES = {
    "channels last": RGB,
    "channels first": RGB.transpose(2, 0, 1),
    "pure colours": 255 * scene(3)["masks"].astype(np.uint8),
    "floats": scene(3)["masks"].astype(np.float32),
    "grey as RGB": scene(1)["masks"].repeat(3, axis=0),
}


@pytest.mark.parametrize("kind", PICTURES)
def test_a_picture_is_not_taken_for_three_masks(kind):
    bad, good = (scene(0) | {"map": own} for own in (PICTURES[kind], np.ones((24, 32))))
    settings = {"label": None, "targets": {"map": LabelMap()}}
    with pytest.raises(gpuaug.DataError, match=r"has colours|pass LabelMap\(stacked=True\)"):
        list(load([bad], **settings))
    assert keys(load([bad, good], on_error="skip", **settings)) == ["1", "1"]


@pytest.mark.parametrize("telling", [0, 2, 3, 5])
def test_stacks_have_one_form_from_the_first_batch_on_and_after_a_resume(telling):
    items = [scene(count) for count in (1, telling, 1)]
    items[2]["masks"] = 255 * items[2]["masks"].astype(np.uint8)
    settings = {"transform": [gpuaug.Pad(2)], "label": None, "targets": {"masks": LabelMap()}}
    state = load(items, 1, **settings).state_dict()
    for item in items:
        data = load(items, 1, **settings)
        data.load_state_dict(state)
        batches = iter(data)
        (stack,) = next(batches).targets["masks"]
        state = data.state_dict()
        assert stack.tolist() == np.pad(item["masks"], [(0, 0), (2, 2), (2, 2)]).tolist()


def test_a_map_among_stacks_is_a_bad_sample():
    items = [scene(2), scene(1) | {"masks": np.ones((24, 32))}]
    settings = {"label": None, "targets": {"masks": LabelMap()}}
    with pytest.raises(gpuaug.DataError, match=r"sample '1' .*where the samples have stacks"):
        list(load(items, **settings))
    assert keys(load(items, on_error="skip", **settings)) == ["0", "0"]


def test_a_stack_among_maps_is_a_bad_sample():
    items = [scene(5), scene(5) | {"map": scene(5)["masks"]}]
    settings = {"label": None, "targets": {"map": LabelMap()}}
    with pytest.raises(gpuaug.DataError, match=r"sample '1' .*LabelMap\(stacked=True\)"):
        list(load(items, 1, **settings))
    assert keys(load(items, on_error="skip", **settings)) == ["0", "0"]


@pytest.mark.parametrize("shape", [(1, 9, 8), (2, 9, 3), (0, 9, 2)])
def test_stacked_settles_what_could_be_one_map(shape):
    masks = np.random.default_rng(0).integers(0, 2, shape)
    item = {"image": picture(0, *shape[1:]), "masks": masks}
    (batch,) = load([item], transform=[], targets={"masks": LabelMap(stacked=True)})
    np.testing.assert_array_equal(batch.targets["masks"][0], masks, strict=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"classes": [1]}, "2 in its 'boxes_xyxy', and 1 in its 'classes'"),
        ({"masks": np.ones((3, 24, 32))}, "2 in its 'boxes_xyxy', and 3 in its 'masks'"),
        ({"masks": np.ones((2, 24, 31))}, "Save both in one size"),
        ({"masks": np.ones((24, 32))}, "Store a stack"),
        ({"masks": np.full((2, 24, 32), 256)}, "at most 255"),
        ({"classes": ["cat", "dog"]}, "Boxes carry numbers"),
        ({"classes": np.ones((2, 24, 32))}, "would not move with the image"),
    ],
)
def test_what_does_not_match_its_boxes_makes_a_bad_sample(change, message):
    items = [scene(3), scene(2) | change]
    with pytest.raises(gpuaug.DataError, match=f"sample '1' .*{message}"):
        list(load(items, targets=TARGETS))
    assert keys(load(items, targets=TARGETS, on_error="skip")) == ["0", "0"]


def test_an_ignored_filler_has_no_objects():
    items = [scene(3), scene(2) | {"classes": []}]
    (batch,) = load(items, targets=TARGETS, on_error="skip", filler="ignore")
    real, filler = batch.targets["boxes_xyxy"]
    assert {len(value) for value in real.values()} == {3}
    assert {len(value) for value in filler.values()} == {0}
    assert batch.targets["masks"][1].shape == (0, 16, 16)


def test_boxes_refuse_to_carry_what_they_cannot():
    for carry in 3, [""], ["kept"]:
        with pytest.raises(gpuaug.SettingsError):
            Boxes(carry=carry)
    with pytest.raises(gpuaug.SettingsError, match="Take it out of targets"):
        load([scene(1)], targets=TARGETS | {"classes": gpuaug.Values()})
    with pytest.raises(gpuaug.SettingsError, match="Leave out stacked=False"):
        load([scene(1)], targets=TARGETS | {"masks": LabelMap(stacked=False)})
