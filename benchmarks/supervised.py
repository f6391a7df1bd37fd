"""Compare DeiT's pipeline, a segmentation pipeline and an unfused step with their peers.

    python -m benchmarks.supervised [deit] [segmentation] [unfused] [--shards SHARDS] [--threads 2]

The peers run in a DataLoader with their files in memory, so they are not charged for reading.
"""

import io
import math
import random
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
import torchvision
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as vision
from torchvision.transforms import functional
from webdataset import TarWriter

import gpuaug
from benchmarks import timing
from benchmarks.contenders import MEAN, STD, Batches
from benchmarks.peers import Endless, Sample, loader, photo, samples_of
from gpuaug.core.system import machine

Race = dict[str, Callable[[], Batches]]  # gpuaug comes first.

CLASSES = 1000


def ours(options: Any, shards: list[str], make: Any = gpuaug.Dataset, **settings: Any) -> Batches:
    with tempfile.TemporaryDirectory() as cache:
        settings |= {"threads": options.threads, "device": options.device, "cache_dir": cache}
        with make(
            shards, options.batch_size, steps_per_epoch=math.inf, output=None, **settings
        ) as data:
            for batch in data:
                yield batch.images


def theirs(
    options: Any, shards: list[str], prepare: Callable[[Sample], Any], mix: Any = None
) -> Batches:
    batches = loader(Endless(shards, prepare), options.batch_size, options.threads, options.device)
    for batch in batches:
        images, labels = (tensor.to(options.device, non_blocking=True) for tensor in batch)
        yield mix(images, labels)[0] if mix else images


def deit(options: Any, shards: list[str], folder: str) -> Race:
    """Both mix. Neither repeats samples, which would cost timm no less."""
    transform = timm.data.create_transform(
        224,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    mix = timm.data.Mixup(0.8, 1.0, label_smoothing=0.1, num_classes=CLASSES)

    def prepare(sample: Sample) -> tuple[torch.Tensor, int]:
        return transform(photo(sample)), int(sample["cls"])

    return {
        "`recipes.deit`": partial(ours, options, shards, gpuaug.recipes.deit, repeats=1, mix=mix),
        f"timm {timm.__version__}": partial(theirs, options, shards, prepare, mix),
    }


def segmentation(options: Any, shards: list[str], folder: str) -> Race:
    """The sizes of torchvision's reference, with maps of 21 classes made from the photos."""
    annotated = [f"{folder}/annotated.tar"]
    with TarWriter(annotated[0], encoder=False) as shard:
        for key, sample in enumerate(samples_of(shards)):
            classes = io.BytesIO()
            smooth = photo(sample).filter(ImageFilter.BoxBlur(20))
            smooth.quantize(21, Image.Quantize.FASTOCTREE).save(classes, "png")
            shard.write({"__key__": str(key), "jpg": sample["jpg"], "png": classes.getvalue()})

    def prepare(sample: Sample) -> tuple[torch.Tensor, torch.Tensor]:
        side = random.randint(260, 1040)
        image = functional.resize(photo(sample), side)
        classes = functional.resize(Image.open(io.BytesIO(sample["png"])), side, Image.NEAREST)
        if random.random() < 0.5:
            image, classes = ImageOps.mirror(image), ImageOps.mirror(classes)
        lacking = 0, 0, max(480 - image.width, 0), max(480 - image.height, 0)
        if any(lacking):
            image, classes = functional.pad(image, lacking), functional.pad(classes, lacking, 255)
        box = vision.RandomCrop.get_params(image, (480, 480))
        pixels = functional.to_tensor(functional.crop(image, *box))
        target = functional.pil_to_tensor(functional.crop(classes, *box))[0].long()
        return functional.normalize(pixels, MEAN, STD), target

    steps = [
        gpuaug.RandomResize(260, 1041),
        gpuaug.RandomHorizontalFlip(),
        gpuaug.RandomCrop(480, pad_if_needed=True),
        gpuaug.Normalize(),
    ]
    targets = {"png": gpuaug.LabelMap(255)}
    return {
        "gpuaug with a `LabelMap`": partial(
            ours, options, annotated, transform=steps, targets=targets
        ),
        f"torchvision {torchvision.__version__}": partial(theirs, options, annotated, prepare),
    }


def unfused(options: Any, shards: list[str], folder: str) -> Race:
    """ImageNet's crop, with Pillow's invert in three places."""
    crop = vision.RandomResizedCrop(224)
    step = gpuaug.PerImage(ImageOps.invert)
    ending = [vision.ToTensor(), vision.Normalize(MEAN, STD)]
    plain = vision.Compose([crop, ImageOps.invert, *ending])
    return {
        "`PerImage` after the crop": partial(
            ours, options, shards, transform=[crop, step, *ending]
        ),
        "`PerImage` before it": partial(ours, options, shards, transform=[step, crop, *ending]),
        "Fused": partial(ours, options, shards, transform=[crop, gpuaug.RandomInvert(1), *ending]),
        f"torchvision {torchvision.__version__}": partial(
            theirs, options, shards, lambda sample: (plain(photo(sample)), 0)
        ),
    }


RACES = {race.__name__: race for race in (deit, segmentation, unfused)}


def rate(batches: Callable[[], Batches], epoch: int, options: Any) -> float:
    """gpuaug builds its seek indexes in an untimed epoch. The peers keep nothing."""
    if batches.func is ours:
        return timing.rate(batches(), epoch, options.batches, options.device)
    return timing.rate(batches(), 0, options.batches, options.device, workers=options.threads)


def main() -> None:
    parser = timing.parser(__doc__, rounds=5)
    parser.add_argument("races", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--device", default=None)
    options = parser.parse_args()
    options.device = machine.device(options.device)
    warnings.filterwarnings("ignore", message=".*DataLoader will create")

    with timing.shards(options.shards) as shards, tempfile.TemporaryDirectory() as folder:
        epoch = len(gpuaug.Dataset(shards, options.batch_size))
        for name in options.races:
            race = RACES[name](options, shards, folder)
            measures = {
                who: partial(rate, batches, epoch, options) for who, batches in race.items()
            }
            rates = timing.take_turns(measures, options.rounds)
            timing.report("Photos", rates, options.device, options.threads)
            print()


if __name__ == "__main__":
    main()
