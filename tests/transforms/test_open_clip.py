"""Every form of open_clip's image_transform is one fused pass."""

import pickle

import pytest

import gpuaug
from gpuaug.transforms.plan import Plan
from tests.support import hugging_face
from tests.support.shards import picture

pytestmark = pytest.mark.slow

LEVEL = 1 / 255 / 0.26
SHAPES = [(48, 64), (64, 48), (37, 90), (51, 50), (11, 14), (45, 54), (3, 100)]


@pytest.fixture(scope="module")
def open_clip():
    return hugging_face.import_or_skip("open_clip")


@pytest.mark.parametrize("size", [24, (20, 31)], ids=str)
@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
def test_validation_gives_open_clips_pixels(open_clip, mode, size):
    pipeline = open_clip.image_transform(size, False, resize_mode=mode, fill_color=90)
    assert not Plan(pipeline).has_host_segments
    images = [picture(number, *shape) for number, shape in enumerate(SHAPES)]
    augment = pickle.loads(pickle.dumps(gpuaug.Augment(pipeline)))
    for ours, image in zip(augment(images), images, strict=True):
        assert (ours - pipeline(image)).abs().max() <= 1.01 * LEVEL


@pytest.mark.filterwarnings("ignore:Unused augmentation")  # It does use them.
def test_training_keeps_every_argument(open_clip):
    colours = {"color_jitter": (0.3, 0.2, 0.1, 0.05), "color_jitter_prob": 0.7}
    settings = {"scale": (0.4, 0.9), "gray_scale_prob": 0.25, **colours}
    assert Plan(open_clip.image_transform((24, 32), True, aug_cfg=settings)).description == [
        gpuaug.RandomResizedCrop((24, 32), (0.4, 0.9), interpolation="bicubic"),
        gpuaug.RandomApply([gpuaug.ColorJitter(0.3, 0.2, 0.1, 0.05)], 0.7),
        gpuaug.RandomApply([gpuaug.RandomGrayscale(1)], 0.25),
        gpuaug.Normalize(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD),
    ]


def test_training_with_timm_keeps_every_argument(open_clip):
    settings = {"use_timm": True, "color_jitter": 0.4, "re_prob": 0.2}
    pipeline = open_clip.image_transform(24, True, interpolation="random", aug_cfg=settings)
    crop, jitter, _, erasing = Plan(pipeline).description
    assert crop == gpuaug.RandomResizedCrop(24, (0.9, 1), interpolation="random")
    assert jitter == gpuaug.ColorJitter(0.4, 0.4, 0.4)
    assert (erasing.p, erasing.value) == (0.2, "random")


def test_naflex_training_keeps_every_argument(open_clip):
    factory = open_clip.image_transform(24, True, aug_cfg={"use_timm": True, "naflex": True})
    with pytest.raises(gpuaug.SettingsError, match=r"factory\(max_seq_len, patch_size\),"):
        Plan(factory)
    assert Plan(factory(16, 4)).description[:-1] == [
        gpuaug.RandomResizedCrop(None, (0.9, 1)),
        gpuaug.ResizeToPatches(4, 16, "bicubic"),
    ]


def test_naflex_validation_gives_open_clips_patches(open_clip):
    factory = open_clip.transform.naflex_eval_transform_v2(open_clip.transform.PreprocessCfg(24))
    pipeline = factory(16, 4)
    for refused, remedy in (factory, r"transforms\[0\]"), (pipeline, r"Patches\(4, length"):
        with pytest.raises(gpuaug.SettingsError, match=remedy):
            Plan(refused)
    assert not Plan(pipeline.transforms[0]).has_host_segments
    batch = gpuaug.Augment(pipeline.transforms[0], layout=gpuaug.Patches(4, length=16))(
        [picture(0)]
    )
    ours = batch.images[batch.patch_mask]
    assert (ours - pipeline(picture(0))["patches"]).abs().max() <= 1.01 * LEVEL


def test_a_conversion_to_another_mode_is_not_dropped(open_clip):
    (grey,) = gpuaug.Augment([open_clip.transform.MaybeConvertMode("L")])([picture(0)])
    assert (grey == grey[0]).all()
