"""Races single steps and DeiT's pipeline against torchvision v2, Kornia and triton-augment.

    pytest benchmarks/test_steps.py

Each takes the same uint8 batch of 224 by 224, already on the device, to normalized float32, and
draws for each sample. So torchvision is called once an image, since it draws once a call. The
others work on floats, and converting to those is timed. triton-augment needs a GPU, and is given
its own fused step. On the CPU each runs on one thread.
"""

from functools import partial

import pytest
import torch
from timm.data import Mixup, create_transform
from torchvision.transforms import InterpolationMode, v2

import gpuaug
from benchmarks.contenders import MEAN, STD
from benchmarks.test_kernels import DEVICE, ROWS, timed

SMOOTH = InterpolationMode.BILINEAR
SHIFT = 0.1, 0.1


def steps_of(library):
    """gpuaug and torchvision have the same names."""
    return {
        "RandAugment": library.RandAugment(2, 9),
        "TrivialAugmentWide": library.TrivialAugmentWide(),
        "RandomAffine": library.RandomAffine(30, SHIFT, interpolation=SMOOTH),
        "RandomEqualize": library.RandomEqualize(1.0),
        "ColorJitter": library.ColorJitter(0.3, 0.3, 0.3),
        "RandomErasing": library.RandomErasing(1.0),
    }


def kornias(name):
    augmentation = pytest.importorskip("kornia.augmentation")
    makers = {
        "RandAugment": partial(augmentation.auto.RandAugment, 2, 9),
        "TrivialAugmentWide": augmentation.auto.TrivialAugment,
        "RandomAffine": partial(augmentation.RandomAffine, 30, SHIFT, p=1.0),
        "RandomEqualize": partial(augmentation.RandomEqualize, p=1.0),
        "ColorJitter": partial(augmentation.ColorJitter, 0.3, 0.3, 0.3),
        "RandomErasing": partial(augmentation.RandomErasing, p=1.0),
    }
    return makers[name]().to(DEVICE)


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def images():
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (ROWS, 224, 224, 3), generator=generator, dtype=torch.uint8)
    return pixels.to(DEVICE).permute(0, 3, 1, 2)


def normalized(floats):
    return v2.functional.normalize(floats, MEAN, STD, inplace=True)


def check(result, images):
    assert result.shape == images.shape
    assert not torch.allclose(result, normalized(images / 255), atol=0.02)


@pytest.mark.parametrize("name", steps_of(gpuaug))
class TestSteps:
    @pytest.fixture(autouse=True)
    def _group(self, benchmark, name):
        benchmark.group = f"{name} of {ROWS} images on {DEVICE.type}"

    def test_gpuaug(self, benchmark, images, name):
        steps = [steps_of(gpuaug)[name], gpuaug.Normalize()]
        check(timed(benchmark, partial(gpuaug.Augment(steps), images)), images)

    def test_torchvision(self, benchmark, images, name):
        step = steps_of(v2)[name]
        planar = images.contiguous()

        def run():
            return normalized(torch.stack([step(image) for image in planar]) / 255)

        check(timed(benchmark, run), images)

    def test_kornia(self, benchmark, images, name):
        """Its policies draw their operations once a batch, which is less than the others do."""
        step = kornias(name)
        planar = images.contiguous()
        with torch.no_grad():
            assert timed(benchmark, lambda: normalized(step(planar / 255))).shape == images.shape

    @pytest.mark.skipif(DEVICE.type != "cuda", reason="it has no CPU code")
    def test_triton_augment(self, benchmark, images, name):
        library = pytest.importorskip("triton_augment")
        settings = {
            "RandomAffine": {"degrees": 30, "translate": SHIFT, "interpolation": "bilinear"},
            "ColorJitter": {"brightness": 0.3, "contrast": 0.3, "saturation": 0.3},
        }
        if name not in settings:
            pytest.skip("it has no such step")
        step = library.TritonFusedAugment(mean=MEAN, std=STD, **settings[name])
        planar = images.contiguous()
        check(timed(benchmark, lambda: step(planar / 255)), images)


@pytest.mark.benchmark(group=f"DeiT's pipeline for {ROWS} photos on {DEVICE.type}")
class TestDeit:
    """From photos of 375 by 500 to mixed images and soft labels."""

    labels = torch.arange(ROWS)

    @pytest.fixture
    def photos(self, images):
        planar = v2.functional.resize(images, [375, 500])
        return planar.contiguous(memory_format=torch.channels_last)

    def test_gpuaug(self, benchmark, photos):
        settings = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
        steps = create_transform(224, is_training=True, interpolation="bicubic", **settings)
        augment = gpuaug.Augment(steps)
        mix = gpuaug.Mix(1000, mixup=0.8, cutmix=1.0, smoothing=0.1)
        _, soft = timed(benchmark, lambda: mix(augment(photos), self.labels))
        assert soft.shape == (ROWS, 1000)

    def test_torchvision(self, benchmark, photos):
        """Its RandAugment warps tensors no better than bilinearly."""
        steps = v2.Compose(
            [
                v2.RandomResizedCrop(224, interpolation=InterpolationMode.BICUBIC),
                v2.RandomHorizontalFlip(),
                v2.RandomApply([v2.RandAugment(1, 9, interpolation=SMOOTH)]),
                v2.RandomApply([v2.RandAugment(1, 9, interpolation=SMOOTH)]),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN, STD),
                v2.RandomErasing(0.25, value="random"),
            ]
        )
        mix = Mixup(0.8, 1.0)
        labels = self.labels.to(DEVICE)
        _, soft = timed(benchmark, lambda: mix(torch.stack(list(map(steps, photos))), labels))
        assert soft.shape == (ROWS, 1000)
