"""The policies draw what timm's and torchvision's draw.

The peers run on an image whose operations are recorded and not done, and the records are compared
with gpuaug's tables.
"""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import timm.data
import torch
import torchvision.transforms as v1
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats
from timm.data import auto_augment
from torchvision.transforms import v2

import gpuaug
from gpuaug.core.philox import RandomKey
from gpuaug.transforms.colour.recolouring import Recolouring
from gpuaug.transforms.plan import Plan
from gpuaug.transforms.policies.timm import deit_policy
from gpuaug.transforms.retouch import operations

SIZE = 48, 80
SAMPLES = 3000
NAMES = {
    operations.SOLARIZE: "solarize",
    operations.SOLARIZE_ADD: "add",
    operations.POSTERIZE: "posterize",
    operations.BRIGHTNESS: "Brightness",
    operations.COLOR: "Color",
    operations.CONTRAST: "Contrast",
    operations.AUTOCONTRAST: "autocontrast",
    operations.EQUALIZE: "equalize",
    operations.SHARPNESS: "Sharpness",
}


def warp_record(matrix, taps, fill):
    """Warps that change nothing are left out, since Pillow skips a turn by 0."""
    moved = np.subtract(matrix, (1, 0, 0, 0, 1, 0))
    return [(f"warp {taps} {tuple(map(int, fill))}", moved)] if abs(moved).max() > 1e-3 else []


def lowest_inverted(threshold):
    return np.ceil(threshold - 1e-3)


def peers_records(transform, monkeypatch):
    records = []

    def recorder(name, amount=lambda value=0: value):
        def record(image, *arguments, **_):
            records[-1].append((name, [amount(*arguments)]))
            return image

        return record

    def warp(image, size, method, matrix, resample, fillcolor=None):
        records[-1] += warp_record(matrix, {0: 1, 2: 2, 3: 4}[resample], fillcolor or (0, 0, 0))
        return image

    def enhancer(name):
        class Enhancer:
            def __init__(self, image):
                self.enhance = lambda factor: recorder(name)(image, factor)

        return Enhancer

    monkeypatch.setattr(Image.Image, "transform", warp)
    monkeypatch.setattr(ImageOps, "invert", recorder("solarize"))
    monkeypatch.setattr(ImageOps, "solarize", recorder("solarize", lowest_inverted))
    for name in "posterize", "autocontrast", "equalize":
        monkeypatch.setattr(ImageOps, name, recorder(name))
    for name in "Brightness", "Color", "Contrast", "Sharpness":
        monkeypatch.setattr(ImageEnhance, name, enhancer(name))
    groups = getattr(transform, "policy", None)
    timms = [op for group in groups for op in group] if isinstance(groups, list) else []
    for operation in getattr(transform, "ops", timms):  # These two do not always go through Pillow.
        if operation.name.startswith(("Posterize", "SolarizeAdd")):
            operation.aug_fn = recorder("add" if "Add" in operation.name else "posterize")

    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    image = Image.new("RGB", SIZE[::-1])
    for _ in range(SAMPLES):
        records.append([])
        transform(image)
    return records


def own_records(step):
    recolouring = Recolouring([step])
    table = recolouring.draw(RandomKey(0, 0, 0), SAMPLES, 0, SIZE)
    records = []
    for row in table.astype(float):
        records.append([])
        for code, amount in row[: 2 * len(step.substeps)].reshape(-1, 2):
            operation = recolouring.program.operations[int(code) - 1]
            if code and operation.warps:
                a, b, c, d, e, f, taps, *fill = row[int(amount) :][:10]
                matrix = a, b, c - (a + b) / 2, d, e, f - (d + e) / 2
                records[-1] += warp_record(matrix, int(taps), fill)
            elif code:
                name = NAMES[operation]
                records[-1].append(
                    (name, [lowest_inverted(amount) if name == "solarize" else amount])
                )
    return records


def least_p_value(ours, theirs):
    """Over how many operations a sample has, their order, and the numbers of each."""
    found = []
    for describe in len, lambda record: str([name for name, _ in record[:2]]):
        sides = [[describe(record) for record in records] for records in (ours, theirs)]
        kinds = sorted({*sides[0], *sides[1]})
        counts = [[side.count(kind) for kind in kinds] for side in sides]
        found.append(stats.chi2_contingency(counts).pvalue)
    for name in {name for record in ours + theirs for name, _ in record}:
        sides = [
            np.array([values for record in records for each, values in record if each == name])
            for records in (ours, theirs)
        ]
        if not all(map(len, sides)):
            return 0.0
        # The offset keeps round amounts away from the rounding's ties.
        rounded = [np.round(side + 0.00137, 2) for side in sides]
        found += list(stats.ks_2samp(*rounded, method="asymp").pvalue)
    return min(found)


def read(transform):
    (step,) = Plan([transform]).description
    return step


def timms(config, **options):
    built = timm.data.create_transform(48, is_training=True, auto_augment=config, **options)
    return built.transforms[2]


PEERS = {
    "RandAugment": lambda: v1.RandAugment(),
    "RandAugment v2": lambda: v2.RandAugment(3, 14, interpolation=Image.BILINEAR, fill=(1, 2, 3)),
    "TrivialAugmentWide": lambda: v1.TrivialAugmentWide(),
    "AutoAugment": lambda: v1.AutoAugment(),
    "AutoAugment v2": lambda: v2.AutoAugment(v2.AutoAugmentPolicy.SVHN),
    "RandomAffine": lambda: v2.RandomAffine(20, (0.1, 0.3), (0.8, 1.3), (-5, 9, 0, 12)),
    "RandomRotation": lambda: v1.RandomRotation((-10, 40), center=(3, 4)),
    "RandomChoice": lambda: v1.RandomChoice([v1.RandomEqualize(), v1.RandomInvert(1)], [1, 3]),
    "deit": lambda: timms("rand-m9-mstd0.5-inc1", interpolation="bicubic"),
    "uniform": lambda: timms("rand-m12-mmax12-mstd101-n3-p0.8", interpolation="random"),
    "weighted": lambda: timms("rand-m7-tweights"),
    "timm's AutoAugment": lambda: timms("original-mstd0.5"),
}


@pytest.mark.parametrize("name", PEERS)
def test_the_draws_match_the_peers(name, monkeypatch):
    peer = PEERS[name]()
    assert least_p_value(own_records(read(peer)), peers_records(peer, monkeypatch)) > 1e-4


@pytest.mark.parametrize(
    ("name", "bias"),
    [
        ("deit", {"spread": 0.1}),
        ("deit", {"shift_share": 0.35}),
        ("deit", {"interpolation": "random"}),
        ("weighted", {"weights": None}),
        ("RandAugment", {"magnitude": 10}),
        ("AutoAugment", {"policy": "cifar10"}),
    ],
)
def test_a_planted_bias_is_found(name, bias, monkeypatch):
    peer = PEERS[name]()
    ours = own_records(replace(read(peer), **bias))
    assert least_p_value(ours, peers_records(peer, monkeypatch)) < 1e-4


def test_the_deit_recipes_policy_is_the_one_that_timm_builds():
    built = read(PEERS["deit"]())
    own = deit_policy((124, 116, 104))
    assert sorted(built.candidates) == sorted(own.candidates)
    assert replace(built, candidates=own.candidates, shift_pixels=0) == own


def test_timms_policy_is_pickled_without_timm():
    augment = gpuaug.Augment([auto_augment.rand_augment_transform("rand-m9", {})])
    pickled = pickle.dumps(augment)
    assert b"timm" not in pickled
    images = torch.randint(256, (8, 3, 20, 20), dtype=torch.uint8)
    assert torch.equal(pickle.loads(pickled)(images, seed=3), augment(images, seed=3))
