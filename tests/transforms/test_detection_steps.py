"""Detectors' random crops and padding, and the choice among geometric steps."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from gpuaug import RandomChoice, RandomIoUCrop, RandomShortestSize, RandomSizeCrop, RandomZoomOut
from gpuaug.core.values import spans
from gpuaug.core.values.geometry import shapes_of
from gpuaug.transforms.plan import Plan
from tests.support.replays import KEY, draw_geometry

SHAPE = 60, 90
PHOTO = np.random.default_rng(0).integers(0, 256, (*SHAPE, 3), np.uint8)
IMAGE = tv_tensors.Image(torch.from_numpy(PHOTO).permute(2, 0, 1))
BOXES = np.array([[4, 6, 40, 50], [50, 5, 88, 30], [70, 45, 80, 58]], np.float64)
FILL = 123, 117, 104
FLIP = gpuaug.RandomHorizontalFlip(1)
MANY = 4000


def assert_alike(ours, theirs):
    """Each column has one distribution in both, by Kolmogorov and Smirnov at a level of 1e-4."""
    ours, theirs = np.sort(ours, axis=0), np.sort(theirs, axis=0)
    limit = 2.23 * np.sqrt(1 / len(ours) + 1 / len(theirs))
    for one, other in zip(ours.T, theirs.T, strict=True):
        points = np.concatenate([one, other])
        shares = [each.searchsorted(points, "right") / len(each) for each in (one, other)]
        assert abs(shares[0] - shares[1]).max() < limit


def their_params(twin, count, *inputs):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return [twin.make_params([IMAGE, *inputs]) for _ in range(count)]


def with_boxes(steps, count, boxes=BOXES):
    shapes, rows = shapes_of([SHAPE] * count), np.arange(count)
    return Plan(steps).draw_geometry(shapes, KEY, rows, boxes=[boxes] * count).spans[:, 0]


def levels_of(steps, seed=0):
    augment = gpuaug.Augment(steps, backend="cpu", device="cpu", dtype=torch.uint8)
    return augment([PHOTO], seed=seed)[0].permute(1, 2, 0).numpy().astype(int)


@pytest.mark.slow
def test_scale_jitter_draws_as_torchvision_does():
    twin = v2.ScaleJitter((200, 100))
    theirs = [params["size"] for params in their_params(twin, MANY)]
    assert_alike(draw_geometry(twin, [SHAPE] * MANY).sizes[:, 0], theirs)


@pytest.mark.slow
def test_zooming_out_draws_as_torchvision_does():
    twin = v2.RandomZoomOut(p=1)
    own = draw_geometry(twin, [SHAPE] * MANY).spans[:, 0, ::-1]
    ours = np.concatenate([-own["offset"], own["size"] + own["offset"] - own["length"]], axis=1)
    assert_alike(ours, [params["padding"] for params in their_params(twin, MANY)])
    sizes = draw_geometry(v2.RandomZoomOut(side_range=(2, 2), p=0.3), [SHAPE] * MANY).sizes
    assert (sizes[:, 0, 0] == 120).mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("fill", [FILL, {tv_tensors.Image: FILL, "others": FILL}])
def test_zooming_out_puts_the_photo_on_its_fill(fill):
    twin = v2.RandomZoomOut(fill, p=1)
    own = draw_geometry(twin, [SHAPE]).spans[0, 0]
    wanted = Image.new("RGB", own["size"][::-1].tolist(), FILL)
    wanted.paste(Image.fromarray(PHOTO), (-own["offset"][::-1]).tolist())
    assert np.array_equal(levels_of(twin), wanted)


@pytest.mark.slow
def test_crops_by_overlap_are_drawn_as_torchvision_draws_them():
    twin = v2.RandomIoUCrop()
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=SHAPE)
    theirs = [
        [*map(params.get, ("top", "left", "height", "width")), *params["is_within_crop_area"]]
        if params
        else [0, 0, *SHAPE, 1, 1, 1]
        for params in their_params(twin, 1500, boxes)
    ]
    own = with_boxes(twin, MANY)
    kept = [spans.keeps_centres(each, BOXES) for each in own]
    assert_alike(np.concatenate([own["offset"], own["size"], kept], axis=1), np.array(theirs))


def test_a_crop_overlaps_the_boxes_where_a_flip_and_a_canvas_have_put_them():
    steps = [FLIP, RandomZoomOut(side_range=(1, 1.5)), RandomIoUCrop(sampler_options=[0.5])]
    for own in with_boxes(steps, 100):
        matrix = spans.matrices(own)
        corners = np.sort(BOXES.reshape(-1, 2, 2) @ matrix[:, :2].T + matrix[:, 2], axis=1)
        size = own["size"][::-1]
        centres = corners.mean(axis=1)
        inside = ((centres > 0) & (centres < size)).all(axis=1)
        shared = np.diff(corners.clip(0, size), axis=1).prod(axis=(1, 2))
        overlaps = shared / (np.diff(corners, axis=1).prod(axis=(1, 2)) + size.prod() - shared)
        assert overlaps[inside].max() >= 0.5
        assert np.array_equal(spans.keeps_centres(own, BOXES), inside)


@pytest.mark.parametrize("boxes", [BOXES[:0], np.full((2, 4), 30.0), np.array([[0, 0, 1, 1.0]])])
def test_a_photo_stays_whole_if_no_crop_can_overlap_a_box(boxes):
    assert (with_boxes(RandomIoUCrop(sampler_options=[0.9]), 3, boxes)["size"] == SHAPE).all()


def test_each_side_of_a_crop_is_drawn_up_to_the_images_own():
    own = draw_geometry(RandomSizeCrop(55, 70), [SHAPE] * MANY + [(9, 9)]).spans[:, 0]
    random = np.random.default_rng(0)
    sizes = random.integers(55, (61, 71), (MANY, 2))
    theirs = np.concatenate([sizes, random.integers(0, np.array(SHAPE) - sizes + 1)], axis=1)
    assert_alike(np.concatenate([own["size"], own["offset"]], axis=1)[:-1], theirs)
    assert own["size"][-1].tolist() == [9, 9]


def detr(sides=range(480, 801, 32), first=(400, 500, 600), crop=(384, 600)):
    resize = RandomShortestSize(sides, 1333, rounding="detr")
    cropped = [RandomShortestSize(first, rounding="detr"), RandomSizeCrop(*crop), resize]
    return [gpuaug.RandomHorizontalFlip(), RandomChoice([resize, cropped])]


@pytest.mark.slow
def test_detrs_two_ways_are_one_pass_with_its_sizes():
    random = np.random.default_rng(0)
    theirs = []
    for _ in range(MANY):
        size = np.array([427, 900])
        if random.random() < 0.5:
            size = size * random.choice([400, 500, 600]) // size.min()
            size = random.integers(384, np.minimum(size, 600) + 1)
        side = min(random.choice(range(480, 801, 32)), round(1333 * size.min() / size.max()))
        theirs.append(size * side // size.min())
    plan = pickle.loads(pickle.dumps(Plan(detr())))
    assert not plan.has_host_segments
    assert_alike(draw_geometry(plan.description, [(427, 900)] * MANY).sizes[:, 0], theirs)


def test_a_crop_between_resizes_is_rounded_to_the_photos_pixels_and_resampled_once():
    first, crop = gpuaug.Resize(77), RandomSizeCrop(40, 70)
    for seed in range(4):
        key, shapes, rows = KEY._replace(seed=seed), shapes_of([SHAPE]), np.arange(1)
        own = Plan([FLIP, first, crop]).draw_geometry(shapes, key, rows).spans[0, 0, ::-1]
        ends = np.array([own["offset"], own["offset"] + own["size"]])
        box = np.floor(ends * own["length"] / own["resized"] + 0.5).ravel().tolist()
        wanted = np.array(Image.fromarray(PHOTO).crop(box).resize((30, 20), Image.BILINEAR))
        found = levels_of([FLIP, first, crop, gpuaug.Resize((20, 30))], seed)
        assert abs(found - wanted[:, ::-1]).max() <= 1


def test_a_crop_smaller_than_a_pixel_of_the_photo_shows_that_pixel():
    steps = [gpuaug.Resize(600), RandomSizeCrop(1, 2), gpuaug.Resize((4, 4))]
    own = draw_geometry(steps, [(2, 3)] * 500).spans[:, 0]
    assert (own["length"] == 1).all()
    assert np.unique(own["start"], axis=0).tolist() == [[y, x] for y in (0, 1) for x in (0, 1, 2)]


@pytest.mark.parametrize("library", [gpuaug, v2])
def test_each_sample_takes_one_of_the_ways_by_its_weight(library):
    group = list if library is gpuaug else v2.Compose
    ways = [[library.Resize(10), library.CenterCrop(8)], [library.Resize((8, 8))]]
    steps = library.RandomChoice([group(way) for way in ways], [1, 3])
    images = gpuaug.Augment(steps, backend="cpu", device="cpu")([PHOTO] * 200, seed=0)
    wanted = [v2.Compose([v2.Resize(10), v2.CenterCrop(8)]), v2.Resize((8, 8))]
    wanted = [v2.functional.to_image(way(Image.fromarray(PHOTO))) for way in wanted]
    counts = [((255 * images - way).abs().amax((1, 2, 3)) < 1.1).sum() for way in wanted]
    assert sum(counts) == 200
    assert 30 < counts[0] < 70


def test_a_samples_way_does_not_depend_on_the_others_in_its_run():
    plan, shapes = Plan(detr()), shapes_of([(427, 640)] * 12)
    together = plan.draw_geometry(shapes, KEY, np.arange(12)).spans
    alone = [plan.draw_geometry(shapes[:1], KEY, np.array([row])).spans[0] for row in range(12)]
    assert np.array_equal(together, alone)


@pytest.mark.parametrize(
    "cutting",
    [
        [RandomSizeCrop(20, 20)],
        [gpuaug.RandomResizedCrop(None, (0.1, 0.1))],
        [RandomChoice([RandomSizeCrop(20, 20)])],
        [gpuaug.RandomCrop(20), RandomChoice([FLIP, []])],
        [RandomSizeCrop(20, 20), RandomChoice([[], gpuaug.Resize(9)], [1, 0])],
    ],
)
@pytest.mark.parametrize("padding", [gpuaug.Pad(5), gpuaug.CenterCrop(70), RandomZoomOut(p=1)])
def test_padding_after_a_crop_never_shows_the_photo(cutting, padding):
    height, width, _ = levels_of(cutting).shape
    shown = levels_of([*cutting, padding]).any(axis=2)
    assert shown.sum() == pytest.approx(height * width, rel=0.1)


@pytest.mark.parametrize(
    "steps",
    [
        [v2.ColorJitter((0.5, 0.5)), v2.RandomZoomOut(FILL, (1, 1))],
        [v2.RandomShortestSize(30), v2.Resize((50, 50))],
        [v2.Resize(20), v2.RandomZoomOut(p=0), v2.Resize((50, 50))],
    ],
)
def test_an_order_that_one_pass_cannot_do_takes_two(steps, caplog):
    assert abs(levels_of(steps) - np.array(v2.Compose(steps)(Image.fromarray(PHOTO)))).max() <= 1
    assert "One pass cannot do" in caplog.text


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: RandomZoomOut(side_range=(0.5, 2)), "begin at 1"),
        (lambda: RandomSizeCrop(9, 8), "max_size"),
        (lambda: RandomIoUCrop(max_scale=2), "max_scale"),
        (lambda: RandomIoUCrop(sampler_options=[]), "at least one"),
        (lambda: Plan([gpuaug.Resize(9), RandomIoUCrop()]), "Move Resize after it"),
        (lambda: Plan([gpuaug.RandomRotation(9), RandomIoUCrop()]), "Move RandomRotation after"),
        (lambda: Plan([FLIP, gpuaug.ColorJitter(1), RandomIoUCrop()]), "Move RandomHorizontalFlip"),
        (lambda: levels_of(RandomIoUCrop()), "Boxes"),
        (lambda: RandomChoice([FLIP, gpuaug.RandomInvert()]), "one RandomChoice for each kind"),
        (lambda: RandomChoice([FLIP, RandomIoUCrop()]), "outside RandomChoice"),
        (lambda: RandomChoice([FLIP, RandomZoomOut(9)]), "outside RandomChoice"),
        (lambda: RandomChoice([gpuaug.Resize(8), gpuaug.Resize(8, "box")]), "the same"),
        (lambda: RandomChoice([[gpuaug.Resize(8), gpuaug.Resize(9)]]), "more than once"),
        (lambda: RandomChoice([[RandomSizeCrop(8, 9), gpuaug.Pad(1)]]), "Pad after RandomSizeCrop"),
        (lambda: RandomChoice([FLIP], [1, 1]), "weight"),
    ],
)
def test_bad_settings_are_refused(build, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        build()
