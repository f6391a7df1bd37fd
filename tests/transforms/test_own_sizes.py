"""The steps that give each image a size of its own, against the libraries that they follow."""

import math
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2
from torchvision.transforms.functional import _compute_resized_output_size

import gpuaug
from gpuaug.core.values.geometry import shapes_of
from gpuaug.core.values.spans import crop_offsets
from gpuaug.transforms.plan import Plan, SizeFault
from tests.fixtures import make_step_pickles
from tests.support.hugging_face import import_or_skip
from tests.support.replays import KEY, draw_geometry

_RANDOM = np.random.default_rng(0)
# Sides from 30 to 4,000, and small multiples of 14, which meet every tie of a rounding.
SHAPES = [
    *map(tuple, np.exp(_RANDOM.uniform(3.4, 8.3, (2500, 2))).astype(int).tolist()),
    *map(tuple, (14 * _RANDOM.integers(1, 100, (500, 2))).tolist()),
]
PHOTO = _RANDOM.integers(0, 256, (64, 96, 3), np.uint8)


def sizes_of(steps, shapes=SHAPES):
    return list(map(tuple, draw_geometry(steps, shapes).sizes[:, 0].tolist()))


def image_of(shape):
    return torch.empty((), dtype=torch.uint8).expand(3, *shape)


def levels_of(steps, photo=PHOTO):
    augment = gpuaug.Augment(steps, backend="cpu", device="cpu", dtype=torch.uint8)
    return augment([photo], seed=0)[0].permute(1, 2, 0).numpy().astype(int)


@pytest.mark.slow
@pytest.mark.parametrize(("side", "most"), [(16, 256), (14, 1024), (32, 49), (16, 1)])
def test_patches_have_the_sizes_of_siglip2(side, most):
    module = import_or_skip("transformers.models.siglip2.image_processing_siglip2")
    wanted = [module.get_image_size_for_max_num_patches(*shape, side, most) for shape in SHAPES]
    assert sizes_of(gpuaug.ResizeToPatches(side, most)) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("max_scale", [None, 1.5])
def test_patches_have_the_sizes_of_timm(max_scale):
    naflex = pytest.importorskip("timm.data.naflex_transforms")
    wanted = [naflex.get_image_size_for_seq(s, 16, 576, max_ratio=max_scale)[1] for s in SHAPES]
    assert sizes_of(gpuaug.ResizeToPatches(16, 576, max_scale=max_scale)) == wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("multiple", "least", "most"), [(28, 3136, 1_003_520), (32, 65_536, 2**24), (28, 784, 3136)]
)
def test_areas_have_the_sizes_of_qwen(multiple, least, most):
    module = import_or_skip("transformers.models.qwen2_vl.image_processing_qwen2_vl")
    shapes = [*SHAPES, (1, 1), (1, 200), (2000, 10), (13, 14)]
    wanted = [module.smart_resize(*shape, multiple, least, most) for shape in shapes]
    step = gpuaug.ResizeToArea(most, min_pixels=least, multiple=multiple)
    assert sizes_of(step, shapes) == wanted


def test_an_area_is_rounded_down_when_it_shrinks_and_up_when_it_grows():
    step = gpuaug.ResizeToArea(10_000, min_pixels=2500, multiple=10)
    shapes = [(300, 400), (30, 40), (64, 76), (65, 75)]
    assert sizes_of(step, shapes) == [(80, 110), (50, 60), (60, 80), (60, 80)]


def test_the_longer_side_is_set_as_in_torchvision():
    wanted = [tuple(_compute_resized_output_size(shape, None, 640, True)) for shape in SHAPES]
    assert sizes_of(v2.Resize(None, max_size=640)) == wanted


@pytest.mark.parametrize(
    "twin",
    [
        v2.RandomShortestSize(800, 1333),
        v2.RandomShortestSize(100),
        v2.ScaleJitter((1024, 768), (0.7, 0.7)),
    ],
    ids=repr,
)
def test_torchvisions_resizes_have_its_sizes(twin):
    wanted = [twin.make_params([image_of(shape)])["size"] for shape in SHAPES]
    assert sizes_of(twin) == wanted


def test_detr_rounds_the_shorter_side_and_floors_the_longer_from_it():
    step = gpuaug.RandomShortestSize(800, 1333, rounding="detr")
    found = {(480, 640): (800, 1066), (640, 427): (1199, 800), (360, 640): (750, 1333)}
    found |= {(333, 640): (694, 1333), (100, 640): (208, 1331), (640, 101): (1330, 210)}
    found |= {(640, 102): (1330, 212), (103, 640): (215, 1335), (500, 500): (800, 800)}
    assert sizes_of(step, list(found)) == list(found.values())


def test_each_shorter_side_is_as_likely_as_the_others():
    sizes = np.array(sizes_of(gpuaug.RandomShortestSize([40, 50, 60]), [(10, 20)] * 3000))
    sides, counts = np.unique(sizes[:, 0], return_counts=True)
    assert sides.tolist() == [40, 50, 60]
    assert abs(counts - 1000).max() < 100


def in_bucket(steps, bucket, shapes=SHAPES):
    rows = np.arange(len(shapes))
    return Plan(steps).draw_geometry(shapes_of(shapes), KEY, rows, bucket=bucket)


@pytest.mark.parametrize("bucket", [(512, 512), (384, 640), (1216, 832)])
def test_a_bucket_is_covered_by_sides_rounded_half_up_and_cropped_in_the_middle(bucket):
    geometry = in_bucket(gpuaug.CropToBucket(), bucket)
    scales = [max(bucket[0] / height, bucket[1] / width) for height, width in SHAPES]
    resized = np.floor(np.array(SHAPES) * np.array(scales)[:, None] + 0.5)
    assert (geometry.sizes == bucket).all()
    assert (geometry.spans["resized"][:, 0] == resized).all()
    assert (resized >= bucket).all()
    assert (crop_offsets(geometry.spans[:, 0]) == (resized - bucket) // 2).all()


def test_a_random_crop_of_a_bucket_takes_every_offset():
    spans = in_bucket(gpuaug.CropToBucket(random=True), (8, 8), [(16, 24)] * 2000).spans
    offsets, counts = np.unique(crop_offsets(spans[:, 0]), axis=0, return_counts=True)
    assert offsets.tolist() == [[0, left] for left in range(5)]
    assert abs(counts - 400).max() < 70


@pytest.mark.parametrize("flip_first", [False, True])
def test_crop_offsets_lie_in_the_resized_and_flipped_image(flip_first):
    steps = [gpuaug.Resize(30), gpuaug.RandomCrop(20)]
    steps.insert(0 if flip_first else 2, gpuaug.RandomHorizontalFlip(1))
    ((top, left),) = crop_offsets(draw_geometry(steps, [PHOTO.shape[:2]]).spans[0])
    whole = np.array(Image.fromarray(PHOTO).resize((45, 30), Image.BILINEAR))[:, ::-1]
    assert abs(levels_of(steps) - whole[top : top + 20, left : left + 20]).max() <= 1


@pytest.mark.parametrize("how", ["lanczos", "box"])
def test_a_buckets_image_is_pillows_resize_cut_at_its_crop_offsets(how):
    source = gpuaug.Bucketed(gpuaug.InMemory([PHOTO] * 4), [(22, 24)])
    steps = [gpuaug.CropToBucket(random=True, interpolation=how), gpuaug.RandomHorizontalFlip(1)]
    (batch,) = gpuaug.Dataset(source, 4, transform=steps, device="cpu", dtype=torch.uint8)
    whole = np.array(Image.fromarray(PHOTO).resize((33, 22), Image.Resampling[how.upper()]), int)
    for image, (top, left) in zip(batch.images, batch.crop_offsets.tolist(), strict=True):
        wanted = whole[:, ::-1][top : top + 22, left : left + 24]
        assert abs(image.permute(1, 2, 0).numpy() - wanted).max() <= 1


def test_a_plan_knows_the_sizes_that_a_bucket_leads_to():
    crop = gpuaug.CropToBucket()
    plan = Plan(gpuaug.Views([crop], [crop, gpuaug.Pad(1)], [gpuaug.CenterCrop(5)]))
    assert plan.uses_bucket
    assert plan.sizes is None
    assert plan.sizes_in((8, 16)) == [(8, 16), (10, 18), (5, 5)]
    assert Plan([crop, gpuaug.PerImage(abs)]).sizes_in((8, 16)) is None


STEPS = {
    (32, 48): lambda how: gpuaug.ResizeToPatches(16, 6, how),
    (28, 42): lambda how: gpuaug.ResizeToArea(1400, multiple=14, interpolation=how),
    (20, 30): lambda how: gpuaug.Resize(None, how, max_size=30),
    (128, 192): lambda how: gpuaug.RandomShortestSize(128, interpolation=how),
    (48, 72): lambda how: gpuaug.ScaleJitter(96, (0.75, 0.75), how),
}


@pytest.mark.parametrize("how", ["bicubic", "box"])
@pytest.mark.parametrize("size", STEPS)
def test_the_pixels_are_pillows(size, how):
    step = pickle.loads(pickle.dumps(STEPS[size](how)))
    wanted = Image.fromarray(PHOTO).resize(size[::-1], Image.Resampling[how.upper()])
    assert abs(levels_of(step) - np.array(wanted)).max() <= 1


def test_naflexs_crop_multiplies_the_images_own_ratio():
    sizes = np.array(sizes_of(gpuaug.RandomResizedCrop(None, (0.1, 0.5)), [(400, 2000)] * 2000))
    areas, ratios = sizes.prod(axis=1) / 800_000, np.log(sizes[:, 1] / sizes[:, 0] / 5)
    shares = [0, 0.25, 0.5, 0.75, 1]
    assert np.quantile(areas, shares) == pytest.approx(np.linspace(0.1, 0.5, 5), abs=0.015)
    wanted = np.linspace(-1, 1, 5) * math.log(4 / 3)
    assert np.quantile(ratios, shares) == pytest.approx(wanted, abs=0.02)


@pytest.mark.parametrize(
    ("step", "shape", "complaint"),
    [
        (gpuaug.ResizeToArea(10**6, multiple=28), (10, 2001), "over 200 times the other"),
        (gpuaug.Resize(None, max_size=64), (1000, 10), "a side would be 0"),
        (gpuaug.RandomShortestSize(800), (1, 60_000), "over 16,384"),
        (gpuaug.RandomShortestSize(800, 1333, rounding="detr"), (1, 60_000), "would be 0"),
        (gpuaug.ScaleJitter(1024), (60_000, 1), "would be 0"),
        (gpuaug.ResizeToPatches(16, 4096), (1, 60_000), "over 16,384"),
        (gpuaug.RandomChoice([gpuaug.ScaleJitter(64)] * 9), (1, 999), "ScaleJitter"),
    ],
)
def test_an_extreme_ratio_is_the_fault_of_its_own_sample(step, shape, complaint):
    with pytest.raises(SizeFault, match=f"{shape[1]} wide, .* thin .*{complaint}") as caught:
        draw_geometry([step, gpuaug.RandomSizeCrop(9, 9)], [(50, 60)] * 5 + [shape] * 9)
    assert caught.value.photo == 5
    assert caught.value.skippable


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: gpuaug.Resize(None), "the longer side as max_size"),
        (lambda: gpuaug.Resize(8, "box", antialias=False), "Box is always antialiased"),
        (lambda: gpuaug.ResizeToPatches(16, 0), "max_patches"),
        (lambda: gpuaug.ResizeToPatches(16, 9, max_scale=math.nan), "max_scale"),
        (lambda: gpuaug.ResizeToArea(100, multiple=28), "max_pixels .* from 784"),
        (lambda: gpuaug.ResizeToArea(100, min_pixels=101), "min_pixels"),
        (lambda: gpuaug.RandomShortestSize([]), "at least one"),
        (lambda: gpuaug.RandomShortestSize(8, rounding="up"), "rounding"),
        (lambda: gpuaug.ScaleJitter(10**4), "from 1 to 16,384"),
        (lambda: gpuaug.RandomResizedCrop(None, interpolation="bicubic"), "does not resize"),
        (lambda: gpuaug.CropToBucket(random="yes"), "random"),
        (lambda: Plan([gpuaug.Resize(9), gpuaug.CropToBucket()]), "Keep only CropToBucket"),
        (lambda: levels_of(gpuaug.CropToBucket()), "Bucketed"),
    ],
)
def test_bad_settings_are_refused(build, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        build()


def test_a_choice_of_warps_turns_each_image_about_its_own_centre():
    photos = [PHOTO[:side, : 2 * side] for side in range(5, 13)]
    choice = gpuaug.RandomChoice([gpuaug.RandomRotation((180, 180))] * 2)
    settings = {"layout": "list", "shuffle": False, "device": "cpu", "dtype": torch.uint8}
    (batch,) = gpuaug.Dataset(gpuaug.InMemory(photos), 8, transform=choice, **settings)
    for image, photo in zip(batch.images, photos, strict=True):
        assert np.array_equal(image.permute(1, 2, 0), photo[::-1, ::-1])


def test_stored_steps_load_and_draw_as_they_did():
    stored = pickle.loads(make_step_pickles.FILE.read_bytes())
    assert stored == [(step, make_step_pickles.drawn(step)) for step in make_step_pickles.steps()]


def test_sizes_that_differ_name_the_layout():
    source = gpuaug.InMemory([PHOTO, PHOTO[:30]])
    with pytest.raises(gpuaug.DataError, match='layout="list"'):
        list(gpuaug.Dataset(source, 2, transform=gpuaug.Resize(8), device="cpu"))
