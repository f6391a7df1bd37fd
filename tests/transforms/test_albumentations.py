"""An albumentations pipeline is called for each image, and its scaling is fused."""

import os
import pickle
import threading
from unittest import mock

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug.transforms.plan import Plan
from tests.support.shards import load, picture

pytestmark = pytest.mark.slow

IMAGES = np.stack([picture(number) for number in range(3)])
SAME = gpuaug.InMemory(np.repeat(IMAGES[:1], 32, axis=0))
BOXED = [{"image": IMAGES[0], "boxes": [[4, 6, 20, 30]]}]
BOXES = {"targets": {"boxes": gpuaug.Boxes()}, "label": None}


@pytest.fixture(scope="module")
def lib():
    with mock.patch.dict(os.environ, NO_ALBUMENTATIONS_UPDATE="1"):  # It would ask PyPI.
        return pytest.importorskip("albumentations")


def random_pipeline(lib):
    colours = lib.OneOf([lib.GaussNoise(), lib.Compose([lib.ColorJitter(p=1), lib.Blur()])], p=1)
    steps = [lib.RandomCrop(24, 24), lib.HorizontalFlip(), colours, lib.CoarseDropout()]
    return lib.Compose([*steps, lib.Normalize(), lib.ToTensorV2()], seed=5)


def epoch(data):
    return torch.cat([batch.images for batch in data])


@pytest.mark.parametrize(
    "scaling",
    [
        lambda lib: [lib.Normalize()],
        lambda lib: [lib.Normalize(0.5, 0.25, max_pixel_value=200)],
        lambda lib: [lib.Normalize((120, 110, 100), (60, 50, 40), max_pixel_value=1)],
        lambda lib: [lib.ToFloat()],
        lambda lib: [lib.ToFloat(100)],
        lambda lib: [lib.ToFloat(), lib.Normalize(max_pixel_value=1)],
    ],
    ids=["default", "one number", "levels", "floats", "floats by 100", "both"],
)
def test_every_form_gives_albumentations_values(lib, scaling):
    steps = [lib.Resize(30, 40), lib.Compose([lib.CenterCrop(21, 27)]), lib.InvertImg(p=1)]
    pipeline = lib.Compose([*steps, *scaling(lib), lib.ToTensorV2()])
    right = torch.stack([pipeline(image=image)["image"] for image in IMAGES])
    for form in pipeline, [pipeline], pipeline.transforms, gpuaug.PerImage(pipeline):
        assert len(Plan(form).functions) == 1
        torch.testing.assert_close(epoch(load(gpuaug.InMemory(IMAGES), 3, transform=form)), right)


def test_to_tensor_alone_gives_bytes(lib):
    pipeline = lib.Compose([lib.VerticalFlip(p=1), lib.ToTensorV2()])
    found = gpuaug.Augment(pipeline, dtype=torch.uint8)(list(IMAGES))
    assert np.array_equal(found.permute(0, 2, 3, 1), IMAGES[:, ::-1])
    with pytest.raises(gpuaug.SettingsError, match="ToFloat"):
        gpuaug.Augment(pipeline)


def test_draws_depend_on_the_position_alone_and_leave_the_pipeline_as_it_was(lib):
    pipeline = random_pipeline(lib)
    before = pickle.dumps(pipeline)
    data = load(SAME, 8, transform=pipeline, threads=1)
    first, second = epoch(data), epoch(data)
    assert len(torch.cat([first, second]).unique(dim=0)) == 64
    threaded = load(SAME, 8, transform=pipeline, threads=4)
    assert torch.equal(next(iter(threaded)).images, first[:8])
    resumed = load(SAME, 8, transform=random_pipeline(lib), threads=3)
    resumed.load_state_dict(threaded.state_dict())
    assert torch.equal(epoch(resumed), first[8:])
    assert pickle.dumps(pipeline) == before


def test_threads_that_are_inside_a_step_at_once_keep_their_own_draws(lib):
    together = threading.Barrier(2, timeout=20)

    class Meeting(lib.ImageOnlyTransform):
        def apply(self, image, **params):
            own = self.random_generator
            together.wait()
            assert self.random_generator is own
            return image

    (function,) = Plan(Meeting(p=1)).functions
    results = []
    threads = [
        threading.Thread(target=lambda n=n: results.append(function.apply(IMAGES[0], [n], 10**6)))
        for n in range(2)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 2


def test_a_probability_is_kept_and_may_be_changed_between_epochs(lib):
    pipeline = lib.Compose([lib.InvertImg(p=1)], p=0.5)
    data = load(SAME, 8, transform=pipeline)
    assert 8 < epoch(data).unique(dim=0, return_counts=True)[1][0] < 24
    pipeline.transforms[0].p = 0
    assert len(epoch(data).unique(dim=0)) == 1


def test_each_pipeline_in_a_list_is_a_view_with_its_own_draws(lib):
    views = gpuaug.Views([random_pipeline(lib)] * 2)
    first, second = next(iter(load(SAME, transform=views))).images
    assert first.shape == second.shape == (4, 3, 24, 24) and not torch.equal(first, second)


def test_augment_sees_a_change_to_a_wrapped_step(lib):
    step = lib.InvertImg(p=1)
    augment = gpuaug.Augment([gpuaug.PerImage(step)], dtype=torch.uint8)
    inverted = augment(list(IMAGES))
    step.p = 0
    assert torch.equal(augment(list(IMAGES)), 255 - inverted)


def test_the_decoded_cache_outlasts_an_epoch(lib, small):
    data = load(small, transform=lib.RandomCrop(8, 8), decoded_cache_size="10 MB")
    list(data), list(data)
    assert data.stats()["cache_hits"] >= len(data.dataset)


def test_a_subclass_that_takes_an_image_is_a_plain_function(lib):
    class Adapted(lib.Compose):
        def __call__(self, image):
            return super().__call__(image=np.array(image))["image"]

    augment = gpuaug.Augment(gpuaug.PerImage(Adapted([lib.InvertImg(p=1)])), dtype=torch.uint8)
    assert np.array_equal(augment(list(IMAGES)).permute(0, 2, 3, 1), 255 - IMAGES)


def test_a_used_augment_pickles(lib):
    augment = gpuaug.Augment(lib.Compose([lib.Transpose(p=1), lib.Normalize()]))
    images = augment(list(IMAGES))
    assert torch.equal(pickle.loads(pickle.dumps(augment))(list(IMAGES)), images)


def test_targets_follow_gpuaugs_geometry_around_its_colours(lib):
    boxes = lib.BboxParams("pascal_voc", label_fields=["classes"])
    colours = [lib.OneOf([lib.Blur(), lib.NoOp()]), lib.InvertImg()]
    pipeline = lib.Compose(colours, bbox_params=boxes, p=0.99)
    (batch,) = load(BOXED, 1, transform=[gpuaug.RandomHorizontalFlip(1), pipeline], **BOXES)
    assert batch.targets["boxes"][0]["boxes"].tolist() == [[44, 6, 60, 30]]


def test_targets_cannot_follow_its_geometry_unless_it_is_said_to_have_none(lib):
    with pytest.raises(gpuaug.SettingsError, match=r"s' Rotate might move.*gpuaug's crops"):
        load(BOXED, 1, transform=lib.Compose([lib.Blur(), lib.Rotate()]), **BOXES)
    holes = gpuaug.PerImage(lib.CoarseDropout(p=1), moves_pixels=False)
    (batch,) = load(BOXED, 1, transform=holes, **BOXES)
    assert batch.targets["boxes"][0]["boxes"].tolist() == BOXED[0]["boxes"]


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda lib: lib.Normalize(normalization="min_max"), "normalization='min_max'"),
        (lambda lib: lib.Normalize(p=0.5), "Normalize.*only some images"),
        (lambda lib: lib.Compose([lib.Normalize()], p=0.9), "Normalize.*only some images"),
        (lambda lib: lib.OneOf([lib.ToFloat(), lib.Blur()], p=1), "ToFloat.*only some images"),
        (lambda lib: lib.Compose([lib.Normalize(), lib.Blur()]), "Blur.*Move it before"),
        (lambda lib: lib.RandomSizedBBoxSafeCrop(8, 8), "needs boxes or a mask"),
        (lambda lib: lib.ToGray(num_output_channels=1), "gpuaug.Grayscale"),
        (lambda lib: lib.MaskDropout(), "needs 'mask'"),
        (lambda lib: lib.Compose([lib.NoOp()], {"format": "coco", "min_area": 9}), "min_area"),
    ],
)
def test_what_would_give_another_result_is_refused_at_once(lib, build, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Augment(build(lib))
