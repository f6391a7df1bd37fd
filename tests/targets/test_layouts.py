"""Every kind of target lies on its image in every layout."""

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug
from gpuaug import Padded
from tests.support.shards import encode, load
from tests.targets.scenes import TARGETS, assert_objects_lie_on, scene

SIZES = [(24, 32), (20, 28), (36, 20), (28, 28)]
ITEMS = [scene(count, *size) for count, size in zip((4, 0, 1, 3), SIZES, strict=True)]
FLIPS = [gpuaug.RandomHorizontalFlip(), gpuaug.RandomVerticalFlip()]
LETTERBOX = Padded(41, center=True)


def batch_of(items=ITEMS, **settings):
    usual = {"label": None, "transform": FLIPS, "targets": TARGETS, "dtype": torch.uint8}
    (batch,) = load(items, len(items), **usual | settings)
    return batch


def assert_all_lie_on(images, targets, fill=0):
    """`images` have `fill` in their padding."""
    for row, image in enumerate(images):
        levels = image[0]
        is_padding = levels == fill
        assert_objects_lie_on(levels, targets["boxes_xyxy"][row])
        assert torch.equal(targets["map"][row], levels.long().masked_fill(is_padding, 255))
        torch.testing.assert_close(targets["hint"][row], image / 255)
        depth = 1000.0 * levels.masked_fill(is_padding, 0)
        assert torch.equal(targets["depth"][row][0], depth.kron(depth.new_ones(2, 2)))


@pytest.mark.parametrize(
    "layout", ["list", Padded(multiple=8), Padded(41, fill=114, center=True)], ids=repr
)
def test_targets_lie_on_their_images(layout, place):
    batch = batch_of(layout=layout, **place)
    assert_all_lie_on(batch.images, batch.targets, 114 if getattr(layout, "fill", None) else 0)
    form = list if layout == "list" else torch.Tensor
    assert all(isinstance(batch.targets[name], form) for name in ("map", "hint", "depth"))


def test_with_patches_they_are_lists_in_the_images_own_pixels():
    batch = batch_of(layout=gpuaug.Patches(4, length=50))
    assert [tuple(own.shape) for own in batch.targets["map"]] == SIZES
    assert_all_lie_on(batch_of(layout="list").images, batch.targets)


def test_each_view_has_its_own_padding():
    views = gpuaug.Views(FLIPS, [gpuaug.RandomCrop(12)])
    batch = batch_of(layout=Padded(center=True), transform=views)
    for view, images in enumerate(batch.images):
        assert_all_lie_on(images, {name: own[view] for name, own in batch.targets.items()})


def test_they_follow_into_buckets():
    sizes = [(24, 32), (32, 20), (24, 30), (36, 20)]
    source = gpuaug.Bucketed([scene(3, *size) for size in sizes], [(24, 28), (28, 20)], sizes=sizes)
    steps = [gpuaug.CropToBucket(random=True), *FLIPS]
    batches = list(load(source, 2, transform=steps, targets=TARGETS, dtype=torch.uint8))
    assert {batch.targets["map"].shape[1:] for batch in batches} == {(24, 28), (28, 20)}
    for batch in batches:
        assert_all_lie_on(batch.images, batch.targets)


@pytest.mark.parametrize(
    ("center", "shares"),
    [(False, [0.25, 0.5, 0.5, 0.2]), (True, [12 / 40, 20 / 40, 16 / 40, 4.8 / 40])],
)
def test_normalized_boxes_are_shares_of_the_image_or_of_a_letterbox(center, shares):
    item = scene(0) | {"shares": [[0.25, 0.5, 0.5, 0.2]]}
    targets = {"shares": gpuaug.Boxes("cxcywh", normalized=True)}
    batch = batch_of([item], transform=[], targets=targets, layout=Padded(40, center=center))
    torch.testing.assert_close(batch.targets["shares"][0]["boxes"], torch.tensor([shares]))


@pytest.mark.parametrize("layout", ["list", Padded(), LETTERBOX], ids=repr)
def test_boxes_in_pixels_and_in_shares_lie_where_the_matrices_lead(layout):
    box = np.array([3.0, 4, 15, 17])
    items = [
        item | {"pixels": [box], "shares": [box / np.tile(size[::-1], 2)]}
        for item, size in zip(ITEMS, SIZES, strict=True)
    ]
    targets = {"pixels": gpuaug.Boxes(), "shares": gpuaug.Boxes(normalized=True)}
    steps = [gpuaug.Resize(None, max_size=27), *FLIPS]
    batch = batch_of(items, transform=steps, targets=targets, layout=layout)
    for row, matrix in enumerate(batch.matrices.numpy()):
        moved = np.sort(box.reshape(2, 2) @ matrix[:, :2].T + matrix[:, 2], axis=0).ravel()
        height, width = (41, 41) if layout == LETTERBOX else batch.sizes[row].tolist()
        pixels, shares = (batch.targets[name][row]["boxes"][0].numpy() for name in targets)
        np.testing.assert_allclose(pixels, moved, atol=1e-4)
        np.testing.assert_allclose(shares * ([width, height] * 2), moved, atol=1e-4)


def test_a_pairs_padding_is_zero_after_its_normalize_or_else_the_fill():
    targets = {"hint": gpuaug.Paired(gpuaug.Normalize(0.5, 0.5))}
    for fill, corner in (None, [0, 0, 0]), ((0, 255, 51), [-1, 1, -0.6]):
        batch = batch_of(targets=targets, layout=Padded(40, fill=fill))
        assert batch.targets["hint"][0, :, -1, -1].tolist() == pytest.approx(corner)


def test_a_layout_does_not_pad_a_map_with_one_of_its_classes():
    items = [item | {"map": 255 * item["masks"].any(axis=0)} for item in ITEMS]
    with pytest.raises(gpuaug.DataError, match=r"sample '0' .*has 255 as a class"):
        batch_of(items, layout=Padded())
    skipping = batch_of([items[0], *ITEMS[1:]], layout=Padded(), on_error="skip")
    assert skipping.valid.tolist() == [False, True, True, True]
    batch = batch_of(items, layout=Padded(), targets={"map": gpuaug.LabelMap(-100)})
    assert torch.equal(batch.targets["map"] != -100, batch.pixel_mask)


@pytest.mark.parametrize("layout", ["list", Padded(center=True)], ids=repr)
def test_a_filler_has_the_targets_of_its_image_unless_it_is_ignored(layout):
    items = [*ITEMS[:3], ITEMS[3] | {"hint": b"<html>"}]
    batch = batch_of(items, layout=layout, on_error="skip")
    assert batch.valid.tolist() == [True, True, True, False]
    assert_all_lie_on(batch.images, batch.targets)

    batch = batch_of(items, layout=layout, on_error="skip", filler="ignore")
    assert batch.targets["map"][3].shape == batch.images[3].shape[1:]
    assert (batch.targets["map"][3] == 255).all()
    assert batch.targets["boxes_xyxy"][3]["masks"].shape == (0, *batch.images[3].shape[1:])


@pytest.mark.parametrize("kind", [gpuaug.SyntheticBatches, gpuaug.PlaceholderBatches])
@pytest.mark.parametrize("layout", ["list", Padded(24, center=True)], ids=repr)
def test_stand_ins_have_the_form_of_real_targets(kind, layout):
    targets = {name: own for name, own in TARGETS.items() if name != "depth"}
    settings = {"transform": [gpuaug.CenterCrop(20)], "layout": layout, "targets": targets}
    made_up = next(iter(kind(None, 2, device="cpu", **settings)))
    assert form_of(made_up.targets) == form_of(batch_of([scene(1, 20, 20)] * 2, **settings).targets)


def form_of(value):
    if isinstance(value, dict):
        return {name: form_of(own) for name, own in value.items()}
    return list(map(form_of, value)) if isinstance(value, list) else (value.shape, value.dtype)


@pytest.mark.slow
def test_they_follow_photos_that_the_device_decodes(on_kernel):
    plain = ITEMS[::2]  # One lies across and one upright, so each is padded.
    items = [own | {"image": encode(Image.fromarray(own["image"]).convert("RGB"))} for own in plain]
    layout = Padded(center=True)
    data = load(
        items, transform=FLIPS, targets=TARGETS, layout=layout, decode_on="device", **on_kernel
    )
    (batch,) = data
    assert data.stats()["device_decodes"] == len(items)
    assert_all_lie_on(batch_of(plain, layout=layout).images.to(batch.images.device), batch.targets)


def test_an_iou_crop_keeps_the_objects_whose_centres_it_holds():
    item = scene(5)
    centres = np.reshape(item["boxes_xyxy"], (5, 2, 2)).mean(axis=1)
    batch = batch_of([item] * 16, transform=[gpuaug.RandomIoUCrop()], layout="list")
    cut_off = 0
    for row, (top, left, height, width) in enumerate(batch.boxes.tolist()):
        inside = ((centres > (left, top)) & (centres < (left + width, top + height))).all(axis=1)
        objects = batch.targets["boxes_xyxy"][row]
        assert objects["classes"].tolist() == (10 + inside.nonzero()[0]).tolist() != []
        cut_off += int(batch.targets["masks"][row][~inside].any())
    assert cut_off  # Some dropped objects still show in part.


def test_an_iou_crop_is_chosen_by_the_first_boxes_alone():
    items = [scene(1) | {"others": [[20, 12, 30, 22]]}] * 16
    first = {"boxes_xyxy": gpuaug.Boxes()}
    alone, beside = (
        batch_of(items, transform=[gpuaug.RandomIoUCrop()], layout="list", targets=targets).boxes
        for targets in (first, first | {"others": gpuaug.Boxes()})
    )
    assert torch.equal(alone, beside)


def test_an_iou_crop_needs_boxes():
    with pytest.raises(gpuaug.SettingsError, match="Pass targets="):
        load(ITEMS, transform=[gpuaug.RandomIoUCrop()], layout="list")


def test_they_follow_only_one_image_of_a_sample():
    with pytest.raises(gpuaug.SettingsError, match="follows only one"):
        batch_of(image=["image", "hint"], layout=gpuaug.Patches(4))
