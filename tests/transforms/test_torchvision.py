"""torchvision's own pipelines as `transform`, against what torchvision makes of them."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import gpuaug
from gpuaug.transforms.plan import Plan
from tests.support.references import assert_same
from tests.support.shards import load, picture

pytestmark = pytest.mark.filterwarnings("ignore:Anti-alias")

MEAN, STD = (0.4, 0.5, 0.6), (0.25, 0.3, 0.5)
LEVEL = 1 / 255
BICUBIC = v1.InterpolationMode.BICUBIC
FLOAT = v2.ToDtype(torch.float32, scale=True)


class Halving(v1.Resize):
    def __init__(self, side):
        super().__init__(side // 2)


class Padded(v2.RandomCrop):
    """Only sets arguments."""

    def __init__(self):
        super().__init__((54, 68), (1, 2, 3, 4))


class Stretching(v1.Resize):
    def forward(self, image):
        return super().forward(image) * 2


class WholeCrop(v1.RandomResizedCrop):
    @staticmethod
    def get_params(image, scale, ratio):
        return 0, 0, image.height, image.width


def hooked(step):
    step.register_forward_hook(lambda module, inputs, output: output + 1)
    return step


def own(name):
    """A step that a project wrote for itself."""
    return type(name, (), {"__call__": lambda self, image: image})()


def evaluation(t, **settings):
    return [t.Resize(20, **settings), t.CenterCrop(16)]


# Each with the size of one level of 255 in its output.
PIPELINES = {
    "v1": (v1.Compose([*evaluation(v1), v1.ToTensor(), v1.Normalize(MEAN, STD)]), 4 * LEVEL),
    "v2": (
        v2.Compose(
            [
                *(v2.RGB(), v2.ToImage(), v2.ToDtype(torch.uint8, scale=True), *evaluation(v2)),
                *(FLOAT, v2.Normalize(MEAN, STD), v2.RandomVerticalFlip(1), v2.ToPureTensor()),
            ]
        ),
        4 * LEVEL,
    ),
    "nested": (
        v1.Compose(
            [
                v1.PILToTensor(),
                nn.Sequential(Halving(40), nn.Identity(), v1.ConvertImageDtype(torch.float32)),
                v2.Compose([v2.RandomHorizontalFlip(1)]),
            ]
        ),
        LEVEL,
    ),
    "Pillow always antialiases": (
        v1.Compose([*evaluation(v1, antialias=False), v1.ToTensor()]),
        LEVEL,
    ),
    "tensors need not": (v1.Compose([v1.ToTensor(), *evaluation(v1, antialias=None)]), LEVEL),
    "unscaled": (v2.Compose([*evaluation(v2), v2.ToImage(), v2.ToDtype(torch.float32)]), 1),
    "unscaled, then Normalize": (
        v2.Compose(
            [
                v2.ToImage(),
                v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}),
                *evaluation(v2),
                FLOAT,
                v2.Normalize([120, 110, 100], [50, 60, 70]),
            ]
        ),
        1 / 50,
    ),
    "statistics in tensors": (
        v2.Compose([v1.ToTensor(), v2.Normalize(torch.tensor(MEAN), torch.tensor(STD))]),
        4 * LEVEL,
    ),
    "v1 padding": (v1.Compose([v1.RandomCrop((54, 68), (1, 2, 3, 4)), v1.ToTensor()]), LEVEL),
    "v2 padding": (v2.Compose([Padded(), v1.ToTensor()]), LEVEL),
    "a model's own": (
        models.ResNet18_Weights.DEFAULT.transforms(crop_size=16, resize_size=20),
        LEVEL / 0.224,
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_gives_torchvisions_values(place, name):
    (pipeline, level), image = PIPELINES[name], picture(0)
    (batch,) = load(gpuaug.InMemory([image]), transform=pipeline, **place)
    assert (batch.images[0].cpu() - pipeline(image)).abs().max() <= 1.5 * level


def test_timms_evaluation_pipeline_gives_its_values():
    data = pytest.importorskip("timm.data")
    pipeline, image = data.create_transform(32, interpolation="bicubic"), picture(0, 60, 90)
    assert (gpuaug.Augment(pipeline)([image])[0] - pipeline(image)).abs().max() <= 2 * LEVEL / 0.224


def test_timms_training_pipeline_keeps_every_argument():
    data = pytest.importorskip("timm.data")
    settings = {"is_training": True, "scale": (0.2, 0.9), "ratio": (0.5, 1.5), "vflip": 0.1}
    (view,) = Plan(data.create_transform(32, interpolation="bicubic", **settings)).views
    assert list(view.steps[:-1]) == [
        gpuaug.RandomResizedCrop(32, (0.2, 0.9), (0.5, 1.5), "bicubic"),
        gpuaug.RandomHorizontalFlip(),
        gpuaug.RandomVerticalFlip(0.1),
        gpuaug.ColorJitter(0.4, 0.4, 0.4),
    ]
    (view,) = Plan(data.create_transform(32, interpolation="random", **settings)).views
    assert view.steps[0] == gpuaug.RandomResizedCrop(32, (0.2, 0.9), (0.5, 1.5), "random")


def training(t):
    return [
        t.RandomResizedCrop((16, 24), (0.2, 0.9), (0.5, 1.5), BICUBIC),
        t.RandomCrop(14, (1, 2), pad_if_needed=True),
        t.RandomHorizontalFlip(0.3),
        t.RandomVerticalFlip(0.6),
        t.RandomApply([t.ColorJitter(0.4, 0.3, 0.2, 0.1)], 0.8),
        t.RandomGrayscale(0.2),
        t.GaussianBlur((3, 5), (0.5, 1.5)),
        t.RandomSolarize(100, 0.4),
    ]


@pytest.mark.parametrize("t", [v1, v2])
def test_random_steps_keep_every_argument(t):
    theirs = t.Compose([*training(t), v1.ToTensor(), t.Normalize(MEAN, STD)])
    assert list(Plan(theirs).views[0].steps) == [*training(gpuaug), gpuaug.Normalize(MEAN, STD)]


@pytest.mark.parametrize(
    "steps",
    [
        [v1.RandomSolarize(100.5, 1), v1.ToTensor()],
        [v1.RandomSolarize(1, 1), v1.ToTensor()],
        [v2.ToImage(), v2.RandomSolarize(0.5, 1), FLOAT],
        [v1.ToTensor(), v1.RandomSolarize(0.5, 1)],
        [v1.ToTensor(), v1.RandomSolarize(1, 1)],
        [v1.ToTensor(), v1.RandomApply(nn.ModuleList([v1.Grayscale(3)]), 1)],
    ],
)
def test_colour_steps_act_on_the_values_that_torchvision_would_hold(steps):
    image = np.array(picture(0))
    image[0, :3] = [[0] * 3, [1] * 3, [255] * 3]
    right = v1.Compose([v1.ToPILImage(), *steps])
    assert (gpuaug.Augment(right)([image])[0] - right(image)).abs().max() <= LEVEL


def unchanged(image):
    """A docstring is no code."""
    return image


@pytest.mark.parametrize("idle", [v1.Lambda(lambda x: x), v2.Lambda(unchanged), unchanged])
def test_a_function_that_only_returns_its_argument_is_dropped_anywhere(idle):
    either = v1.RandomChoice([v1.RandomInvert(), idle])
    steps = [idle, v1.Resize(8), idle, either, v1.ToTensor(), idle, v1.Normalize(MEAN, STD), idle]
    either = gpuaug.RandomChoice([gpuaug.RandomInvert(), []])
    assert Plan(steps).description == [gpuaug.Resize(8), either, gpuaug.Normalize(MEAN, STD)]


@pytest.mark.parametrize(
    "function",
    [lambda x: x.copy(), lambda x: MEAN, lambda x, y=0: y, lambda *x: x, lambda x: x and x],
)
def test_any_other_function_is_kept(function):
    assert Plan([v1.Lambda(function)]).functions


@pytest.mark.parametrize(
    "first", [v1.ColorJitter((0.5, 0.5)), v1.Resize(30)], ids=["colour", "size"]
)
def test_such_a_function_is_called_where_it_parts_what_one_pass_cannot_do(first, caplog):
    pipeline = v1.Compose([first, v1.Lambda(lambda x: x), v1.Resize(8), v1.ToTensor()])
    (found,) = gpuaug.Augment(pipeline)([picture(0)])
    assert (found - pipeline(picture(0))).abs().max() <= 1.01 / 255
    assert "Without that call, transform" in caplog.text


@pytest.mark.parametrize("channels", [1, 3])
def test_grayscale_may_stand_before_the_geometry(channels):
    steps = [v1.Grayscale(channels), v1.Resize(16), v1.Pad(2, fill=70), v1.ToTensor()]
    assert not Plan(steps).has_host_segments
    (found,) = gpuaug.Augment(steps)([picture(0)])
    torch.testing.assert_close(found, v1.Compose(steps)(picture(0)), rtol=0, atol=2 / 255)


def test_grayscale_before_padding_in_a_colour_is_refused():
    with pytest.raises(gpuaug.SettingsError, match="Move Grayscale after Pad"):
        Plan([gpuaug.Grayscale(), gpuaug.Pad(2, fill=(255, 0, 0))])


def test_views_take_pipelines_and_share_the_steps_after_them():
    def views(t, group):
        crops = [t.RandomResizedCrop(side, antialias=t is gpuaug) for side in (16, 8)]
        return gpuaug.Views([group([crop, t.RandomHorizontalFlip()]) for crop in crops])

    source = gpuaug.InMemory([picture(i) for i in range(3)])
    theirs = v1.Compose([views(v1, v1.Compose), v1.ToTensor(), gpuaug.Normalize()])
    copy = pickle.dumps(load(source, transform=theirs))
    assert b"torchvision" not in copy
    ours = load(source, transform=[views(gpuaug, list), gpuaug.Normalize()])
    assert_same(list(pickle.loads(copy)), list(ours))


def test_a_list_that_may_be_one_view_or_two_is_refused():
    with pytest.raises(gpuaug.SettingsError, match="one view or several"):
        gpuaug.Views([v1.Compose(evaluation(v1)), gpuaug.Normalize()])


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([own("TwoCropsTransform")], "use gpuaug.Views"),
        ([v1.ToTensor], "the class ToTensor. Call it"),
        ([v2.ToImage(), v2.Resize(8, v1.InterpolationMode.NEAREST), FLOAT], "NEAREST_EXACT"),
        ([v2.Resize(8, antialias=False), v2.ToImage(), FLOAT], "nothing says which it gets"),
        ([v1.ToTensor(), v1.Resize(8, BICUBIC)], "Resize cannot be fused: .* overshoots"),
        ([v1.PILToTensor()], "ends in uint8"),
        ([v2.ToImage(), v2.Normalize(MEAN, STD)], "would get uint8 tensors"),
        ([v1.Normalize([120] * 3, [60] * 3)], "for values up to 255"),
        ([v2.ToImage(), v2.ToDtype(torch.float16, scale=True)], "pass dtype="),
        ([v1.ToTensor(), v1.ConvertImageDtype(torch.uint8)], "into torch.uint8"),
        ([v2.ToImage(), v1.ToTensor()], "ToTensor cannot be fused: it takes Pillow images"),
        ([v1.ToTensor(), v1.ToPILImage()], "ToPILImage cannot be fused"),
        ([v2.ToImage(), v2.ToDtype(torch.float32), v2.ColorJitter(0.4)], "takes 1 for white"),
        ([v1.ToTensor(), v1.RandomSolarize(128)], "Divide it by 255"),
        ([v1.RandomSolarize(0.5)], "whether white is 1 or 255"),
        ([v1.RandomApply([v1.ToTensor()])], "RandomApply cannot be fused: it holds ToTensor"),
        ([v1.ToTensor(), v1.Normalize(MEAN, STD), v1.Resize(8)], "Normalize before Resize"),
        ([v1.Resize(9), v1.RandomResizedCrop(8)], "more than once"),
    ],
)
def test_what_cannot_be_fused_is_refused_by_name(steps, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        gpuaug.Augment(v1.Compose(steps))


@pytest.mark.parametrize(
    ("step", "remark"),
    [
        (v1.Lambda(abs), "RGB already"),
        (own("GaussianBlur"), "gpuaug.GaussianBlur is fused"),
        (own("Solarization"), "gpuaug.RandomSolarize is fused"),
        (v1.RandomApply([own("GaussianBlur")]), "it holds GaussianBlur"),
        (v1.RandomChoice([v1.Resize(8), v1.RandomInvert()]), "RandomChoice cannot be fused"),
        (v1.RandomApply([v1.RandomHorizontalFlip(1)]), "Give it its own p"),
        (Stretching(8), "Stretching cannot be fused"),
        (WholeCrop(8), "WholeCrop cannot be fused"),
        (hooked(v2.CenterCrop(8)), "CenterCrop cannot be fused"),
    ],
)
def test_what_cannot_be_fused_is_called_as_it_is_with_a_warning(step, remark, caplog):
    (function,) = Plan(v1.Compose([step, v1.ToTensor()])).functions
    assert function.function.steps == (step,)
    assert remark in caplog.text


def test_gpuaug_does_not_import_torchvision():
    script = (
        "import gpuaug, sys, torch; gpuaug.recipes.ijepa(gpuaug.InMemory([b'']), 1); "
        "gpuaug.Augment(torch.nn.Sequential()); print('torchvision' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
