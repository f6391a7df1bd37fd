"""Random chains of geometric steps with fixed parameters, which torchvision can repeat exactly."""

import numpy as np
from torchvision.transforms import InterpolationMode, v2

MODES = "constant", "edge", "reflect", "symmetric"


def chain(seed, warps=True):
    """Up to four steps with at most one resize. It suits photos of 40 pixels a side or more."""
    rng = np.random.default_rng(seed)

    def between(low, high, count=2):
        return rng.integers(low, high, count).tolist()

    def fixed(low, high):
        return (float(rng.uniform(low, high)),) * 2

    makers = [
        lambda: v2.Resize(between(24, 70)),
        lambda: v2.CenterCrop(between(20, 70)),
        lambda: v2.Pad(between(0, 9, 4), fill=tuple(between(0, 256, 3))),
        lambda: v2.Pad(between(0, 9, 4), padding_mode=MODES[rng.integers(4)]),
        lambda: v2.RandomHorizontalFlip(1),
        lambda: v2.RandomVerticalFlip(1),
    ]
    if warps:
        smooth = InterpolationMode.BILINEAR
        makers.append(lambda: v2.RandomRotation(fixed(-40, 40), smooth))
        makers.append(lambda: v2.RandomAffine(fixed(-9, 9), None, fixed(0.7, 1.3), fixed(-9, 9)))
    return [makers[number]() for number in rng.permutation(len(makers))[: rng.integers(1, 5)]]
