"""torchvision's detection presets and DETR's steps, in a Dataset with boxes and masks."""

import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from tests.support.shards import encode, load, tar, write

FILL = 123, 117, 104
COLOURS = np.array([[250, 10, 10], [10, 250, 10], [10, 10, 250]])
SHARES = np.array([[0.05, 0.1, 0.45, 0.9], [0.55, 0.05, 0.95, 0.45], [0.6, 0.6, 0.9, 0.95]])
SHAPES = [(40, 64), (64, 48), (56, 56), (48, 80)] * 2
TARGETS = {
    "json:boxes": gpuaug.Boxes(carry=["json:classes", "masks.npy"]),
    "masks.npy": gpuaug.LabelMap(),
}
END = [
    v2.ToImage(),
    v2.ToDtype(torch.float, scale=True),
    v2.ConvertBoundingBoxFormat(tv_tensors.BoundingBoxFormat.XYXY),
    v2.SanitizeBoundingBoxes(),
    v2.ToPureTensor(),
]
FLIP = v2.RandomHorizontalFlip()
_RESIZE = gpuaug.RandomShortestSize([40, 48], 70, rounding="detr")
_FIRST = gpuaug.RandomShortestSize([44, 60], rounding="detr")
PRESETS = {
    "hflip": [FLIP],
    "multiscale": [v2.RandomShortestSize((32, 48, 64), 80), FLIP],
    "lsj": [v2.ScaleJitter((48, 48), (0.7, 2)), gpuaug.RandomSizeCrop(48, 48), FLIP],
    "ssd": [v2.RandomZoomOut(list(FILL), (1, 2)), v2.RandomIoUCrop(), FLIP],
    "ssdlite": [v2.RandomIoUCrop(), FLIP],
    "detr": [
        FLIP,
        gpuaug.RandomChoice([_RESIZE, [_FIRST, gpuaug.RandomSizeCrop(30, 44), _RESIZE]]),
    ],
}


def boxes_in(shape):
    return np.rint(SHARES * np.tile(shape[::-1], 2)).astype(int)


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    """Black photos with three rectangles of plain colours, each with its box and its mask."""
    members = []
    for number, shape in enumerate(SHAPES):
        masks = np.zeros((3, *shape), np.uint8)
        for mask, (left, top, right, bottom) in zip(masks, boxes_in(shape), strict=True):
            mask[top:bottom, left:right] = 1
        photo = Image.fromarray(np.tensordot(masks, COLOURS, (0, 0)).astype(np.uint8))
        np.save(stack := io.BytesIO(), masks)
        notes = {"boxes": boxes_in(shape).tolist(), "classes": [0, 1, 2]}
        members += [
            (f"{number}.jpg", encode(photo, quality=100, subsampling=0)),
            (f"{number}.json", json.dumps(notes).encode()),
            (f"{number}.masks.npy", stack.getvalue()),
        ]
    return write(tmp_path_factory.mktemp("detection") / "shapes.tar", tar(members))


def batch_of(shard, steps, **settings):
    settings = {"targets": TARGETS, "layout": "list", "label": None} | settings
    (batch,) = load(shard, len(SHAPES), transform=v2.Compose([*steps, *END]), **settings)
    return batch


def assert_targets_lie_on_their_objects(batch):
    for image, row in zip(batch.images, batch.targets["json:boxes"], strict=True):
        levels = 255 * image.cpu().permute(1, 2, 0).numpy()
        parts = [row[name].cpu().numpy() for name in ("boxes", "json:classes", "masks.npy")]
        assert len(parts[0])
        for box, number, mask in zip(*parts, strict=True):
            for shown in mask, abs(levels - COLOURS[number]).max(axis=2) < 100:
                rows, columns = np.nonzero(shown)
                found = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                assert abs(box - found).max() <= 1


@pytest.mark.parametrize("name", PRESETS)
def test_boxes_and_masks_stay_on_their_objects_in_one_pass(shard, name, caplog):
    assert_targets_lie_on_their_objects(batch_of(shard, PRESETS[name]))
    assert "One pass" not in caplog.text and "cannot be fused" not in caplog.text


@pytest.mark.slow
@pytest.mark.kernel
@pytest.mark.parametrize("name", ["ssd", "detr"])
def test_the_device_decodes_the_same_images(shard, name, on_kernel):
    few = gpuaug.Subset(shard, range(3))  # The interpreter is slow.
    on_device = batch_of(few, PRESETS[name], decode_on="device", **on_kernel)
    for ours, theirs in zip(on_device.images, batch_of(few, PRESETS[name]).images, strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=1.5 / 255)


def test_a_box_whose_centre_is_cut_off_is_dropped_though_it_shows(shard):
    batch = batch_of(shard, [v2.RandomIoUCrop(0.5, 0.7, sampler_options=[0])])
    showing = 0
    for shape, crop, row in zip(SHAPES, batch.boxes, batch.targets["json:boxes"], strict=True):
        first = crop[[1, 0]].numpy()
        end = first + crop[[3, 2]].numpy()
        corners = boxes_in(shape).reshape(-1, 2, 2)
        inside = ((first < corners.mean(axis=1)) & (corners.mean(axis=1) < end)).all(axis=1)
        assert row["json:classes"].tolist() == np.flatnonzero(inside).tolist()
        showing += (np.diff(corners[~inside].clip(first, end), axis=1) > 1).all(axis=(1, 2)).sum()
    assert showing


def test_the_whole_ssd_preset_runs_with_its_colours_first(shard):
    batch = batch_of(shard, [v2.RandomPhotometricDistort(p=0), *PRESETS["ssd"]])
    assert_targets_lie_on_their_objects(batch)


def test_colours_before_the_canvas_leave_its_fill_alone(shard):
    darker = v2.ColorJitter((0.9, 0.9))
    batch = batch_of(shard, [darker, v2.RandomZoomOut(FILL, (2, 2), p=1), v2.RandomIoUCrop()])
    assert_targets_lie_on_their_objects(batch)
    levels = torch.cat([(255 * image).round().flatten(1) for image in batch.images], dim=1)
    assert levels.mode(dim=1).values.tolist() == list(FILL)


@pytest.mark.parametrize(
    ("targets", "complaint"),
    [
        (None, "RandomIoUCrop chooses its crop by the sample's boxes"),
        ({"json:boxes": gpuaug.Boxes(output_format="xywh")}, "asks for xyxy boxes.*deliver xywh"),
    ],
)
def test_targets_that_disagree_with_a_preset_are_refused_at_once(shard, targets, complaint):
    steps = v2.Compose([*PRESETS["ssdlite"], *END])
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        load(shard, transform=steps, targets=targets, layout="list")
