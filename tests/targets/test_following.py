"""Label maps, boxes and matrices against torchvision v2's, for the same draws."""

import json
from itertools import product

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from tests.support.chains import chain
from tests.support.shards import encode, load, picture, tar, write

TARGETS = {"seg.png": gpuaug.LabelMap(255), "json:boxes": gpuaug.Boxes()}
SIZE = 48, 64
CLASSES = np.random.default_rng(0).integers(0, 200, SIZE, np.uint8)  # Any misplaced pixel shows.
CORNERS = np.sort(np.random.default_rng(1).uniform(0, 1, (12, 2, 2)), axis=1) * SIZE[::-1]
BOXES = CORNERS.reshape(-1, 4).tolist()


def annotated(path, count=1, orientation=1, boxes=BOXES):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    photo = picture(0, *(SIZE[::-1] if orientation > 4 else SIZE))
    members = []
    for key in range(count):
        members += [
            (f"{key}.seg.png", encode(Image.fromarray(CLASSES), "PNG")),
            (f"{key}.jpg", encode(photo, exif=exif, quality=100, subsampling=0)),
            (f"{key}.json", json.dumps({"boxes": boxes}).encode()),
        ]
    return write(path / "annotated.tar", tar(members))


def at_centres(mask, size, nudges):
    """torchvision resizes a Mask by its pixels' corners. The nudges decide a tie on each axis."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new + nudge).astype(int)
        for new, old, nudge in zip(size, mask.shape, nudges, strict=True)
    )
    return tv_tensors.Mask(mask[rows][:, columns])


def theirs(steps, nudges):
    """The mask, the boxes that survive, and their places."""
    mask = tv_tensors.Mask(torch.from_numpy(CLASSES))
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=SIZE)
    alive = torch.ones(len(BOXES), dtype=torch.bool)
    for step in steps:
        if isinstance(step, v2.CenterCrop):  # It pads masks with 0, and has no fill.
            mask = tv_tensors.Mask(step(mask + 1) - 1)
            # Where it pads by an odd number, it may move boxes a pixel further than the image.
            down, across = np.maximum(np.subtract(step.size, boxes.canvas_size), 0).tolist()
            boxes = v2.Pad([across // 2, down // 2, -(-across // 2), -(-down // 2)])(boxes)
        elif isinstance(step, v2.Resize):
            mask = at_centres(mask, step.size, nudges)
        elif hasattr(step, "_fill"):
            own, step._fill = step._fill, {"others": 255}
            mask = step(mask)
            step._fill = own
        else:
            mask = step(mask)
        # It refuses boxes for the other modes, which move them alike.
        boxes = (v2.Pad(step.padding) if isinstance(step, v2.Pad) else step)(boxes)
        # A turn would give an area again to a box that a crop has flattened against an edge.
        alive &= (boxes[:, 2:] > boxes[:, :2]).all(1)
    kept = (alive & ((boxes[:, 2:] - boxes[:, :2]) >= 1).all(1)).nonzero().flatten()
    return mask, boxes[kept].as_subclass(torch.Tensor), kept


def check(batch, row, steps):
    """Returns how many of the map's pixels differ, of how many."""
    results = [theirs(steps, nudges) for nudges in product([1e-9, -1e-9], repeat=2)]
    mask, boxes, kept = results[0]
    found = batch.targets["json:boxes"][row]
    assert found["kept"].tolist() == kept.tolist(), steps
    torch.testing.assert_close(found["boxes"].cpu(), boxes, atol=0.01, rtol=0, msg=str(steps))
    ours = batch.targets["seg.png"][row].cpu()
    return min(int((ours != mask).sum()) for mask, _, _ in results), mask.numel()


def test_they_follow_any_chain_of_steps(tmp_path):
    shard = annotated(tmp_path)
    counts = []
    for seed in range(120):
        steps = chain(seed)
        (batch,) = load(shard, transform=steps, targets=TARGETS)
        counts.append(check(batch, 0, steps))
        # A warp takes Pillow's pixel, as for the image. On the line between two, torch may differ.
        warps = any(isinstance(step, v2.RandomAffine | v2.RandomRotation) for step in steps)
        assert warps or counts[-1][0] == 0, steps
    wrong, pixels = np.sum(counts, axis=0)
    assert wrong <= pixels / 1000


def test_a_map_stays_on_its_image_through_random_warps(tmp_path, place):
    grey = encode(Image.fromarray(CLASSES), "PNG")
    members = [(f"{key}.{name}", grey) for key in range(6) for name in ("png", "seg.png")]
    steps = [gpuaug.RandomAffine(40, (0.2, 0.2), (0.8, 1.2), 20, fill=255), gpuaug.Pad(2, 255)]
    shard = write(tmp_path / "a.tar", tar(members))
    targets = {"seg.png": gpuaug.LabelMap(255)}
    (batch,) = load(shard, 6, transform=steps, targets=targets, dtype=torch.uint8, **place)
    assert torch.equal(batch.images[:, 0].long(), batch.targets["seg.png"])


def test_a_map_takes_the_pixels_that_a_nearest_resize_of_its_image_takes(tmp_path, place):
    """Halving puts every centre between two pixels, and flips must not change which is taken."""
    grey = encode(Image.fromarray(CLASSES), "PNG")
    members = [(f"{key}.{name}", grey) for key in range(6) for name in ("png", "seg.png")]
    shard = write(tmp_path / "a.tar", tar(members))
    flips = gpuaug.RandomHorizontalFlip(), gpuaug.RandomVerticalFlip()
    views = gpuaug.Views(
        [*flips, gpuaug.Resize((24, 32), "nearest"), gpuaug.Pad(3, padding_mode="reflect")],
        [gpuaug.RandomResizedCrop((18, 70), interpolation="nearest"), *flips],
    )
    targets = {"seg.png": gpuaug.LabelMap()}
    (batch,) = load(shard, 6, transform=views, targets=targets, dtype=torch.uint8, **place)
    for images, maps in zip(batch.images, batch.targets["seg.png"], strict=True):
        assert torch.equal(images[:, 0].long(), maps)


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_they_follow_each_rows_own_crop_of_the_upright_photo(tmp_path, place, orientation):
    steps = [gpuaug.RandomResizedCrop(24), gpuaug.RandomHorizontalFlip(), gpuaug.ColorJitter(0.5)]
    steps.append(gpuaug.RandomRotation((17, 17)))
    shard = annotated(tmp_path, 4, orientation)
    (batch,) = load(shard, transform=steps, targets=TARGETS, exif=True, **place)
    assert batch.original_sizes.tolist() == [list(SIZE)] * 4
    assert batch.targets["seg.png"].dtype == torch.int64
    assert batch.targets["seg.png"].device == batch.images.device
    for row, box in enumerate(batch.boxes.tolist()):
        replay = [
            lambda value, box=box: v2.functional.crop(value, *box),
            v2.Resize((24, 24)),
            v2.RandomHorizontalFlip(float(batch.flipped[row])),
            v2.RandomRotation((17, 17)),
        ]
        assert check(batch, row, replay)[0] == 0


@pytest.mark.kernel
def test_they_follow_photos_that_the_device_decodes(tmp_path, on_kernel):
    settings = {"transform": [gpuaug.RandomResizedCrop(16)], "targets": TARGETS}
    shard = annotated(tmp_path, 2)
    data = load(shard, decode_on="device", **settings, **on_kernel)
    (batch,) = data
    (expected,) = load(shard, **settings)
    assert data.stats()["device_decodes"] == 2
    assert torch.equal(batch.targets["seg.png"].cpu(), expected.targets["seg.png"])


@pytest.mark.parametrize("still", [[], [gpuaug.PerImage(ImageOps.mirror, moves_pixels=False)] * 2])
def test_a_matrix_leads_to_where_the_image_shows_a_point(place, still):
    """The photo's red and green tell its x and y."""
    y, x = np.mgrid[:60, :80]
    photo = np.dstack([3 * x, 4 * y, np.full_like(x, 255)]).astype(np.uint8)
    steps = [
        gpuaug.RandomResizedCrop(24, scale=(0.3, 1)),
        gpuaug.RandomHorizontalFlip(),
        *still,
        gpuaug.RandomVerticalFlip(),
        gpuaug.RandomAffine(30, (0.1, 0.1), shear=10, interpolation="bilinear"),
    ]
    (batch,) = load(gpuaug.InMemory([photo] * 4), transform=steps, **place)
    shown = 255 * batch.images[:, :2, 12, 11].cpu() / torch.tensor([3, 4]) + 0.5
    points = torch.cat([shown, torch.ones(4, 1)], dim=1)[..., None]
    expected = torch.tensor([[11.5, 12.5]] * 4)
    torch.testing.assert_close((batch.matrices @ points)[..., 0], expected, atol=0.25, rtol=0)


def test_each_view_has_its_own(tmp_path):
    views = [[v2.CenterCrop(20)], [v2.Resize((30, 20)), v2.RandomVerticalFlip(1)]]
    (batch,) = load(annotated(tmp_path), transform=gpuaug.Views(*views), targets=TARGETS)
    assert len(batch.matrices) == 2
    for number, steps in enumerate(views):
        own = gpuaug.Batch(targets={name: value[number] for name, value in batch.targets.items()})
        assert check(own, 0, steps)[0] == 0


@pytest.mark.parametrize(
    ("target", "stored", "expected"),
    [
        (gpuaug.Boxes("xywh"), [8, 6, 16, 12], [20, 3, 8, 6]),
        (gpuaug.Boxes("cxcywh"), [16, 12, 16, 12], [24, 6, 8, 6]),
        (gpuaug.Boxes(tv_tensors.BoundingBoxFormat.XYXY), [8, 6, 24, 18], [20, 3, 28, 9]),
        (gpuaug.Boxes("cxcywh", normalized=True), [0.25] * 4, [0.75, 0.25, 0.25, 0.25]),
    ],
)
def test_boxes_come_out_in_their_own_format(tmp_path, target, stored, expected):
    steps = [gpuaug.Resize((24, 32)), gpuaug.RandomHorizontalFlip(1)]
    shard = annotated(tmp_path, boxes=[stored])
    (batch,) = load(shard, transform=steps, image="jpg", targets={"json:boxes": target})
    assert batch.targets["json:boxes"][0]["boxes"].tolist() == [expected]


@pytest.mark.parametrize("filler", ["ignore", "repeat"])
def test_a_filler_row_adds_nothing_to_a_loss_unless_it_repeats(tmp_path, filler):
    (batch,) = load(annotated(tmp_path, 3), targets=TARGETS, rank=1, world_size=2, filler=filler)
    assert batch.valid.tolist() == [True, False]
    assert (batch.targets["seg.png"][1] == 255).all() == (filler == "ignore")
    assert (len(batch.targets["json:boxes"][1]["kept"]) == 0) == (filler == "ignore")


@pytest.mark.parametrize("kind", [gpuaug.SyntheticBatches, gpuaug.PlaceholderBatches])
def test_stand_ins_have_the_same_shapes(kind):
    targets = TARGETS | {"npy": gpuaug.Values(shape=5)}
    batch = next(iter(kind(None, 3, transform=[gpuaug.CenterCrop(8)], targets=targets)))
    assert batch.targets["seg.png"].shape == (3, 8, 8)
    assert batch.targets["npy"].shape == (3, 5)
    assert batch.targets["json:boxes"][2]["boxes"].shape == (1, 4)
    assert (batch.targets["seg.png"] == -1).all() == (kind is gpuaug.PlaceholderBatches)
