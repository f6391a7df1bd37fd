"""RandomPhotometricDistort does what torchvision's does, and as often."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import gpuaug
from gpuaug.core.philox import RandomKey
from gpuaug.transforms.colour.photometric import RandomPhotometricDistort
from gpuaug.transforms.plan import Plan
from tests.support.colours import TOLERANCE, pictures

FACTORS = "brightness_factor", "contrast_factor", "saturation_factor", "hue_factor"
ORDERS = list(permutations(range(3)))


def drawn(count, seed=0, **settings):
    """What each row draws, in the form of torchvision's parameters."""
    plan = Plan([RandomPhotometricDistort(**settings)])
    (table,) = plan.colours(RandomKey(seed, 0, 0), count, [(8, 8)])
    for row in table.reshape(count, 6, 2).tolist():
        brightness, early, saturation, hue, late, order = (n if code else None for code, n in row)
        assert early is None or late is None
        factors = brightness, late if early is None else early, saturation, hue
        yield dict(zip(FACTORS, factors, strict=True)) | {
            "contrast_before": early is not None,
            "channel_permutation": None if order is None else list(ORDERS[int(order)]),
        }


@pytest.mark.slow
def test_each_image_is_torchvisions_for_the_same_parameters(place):
    images = torch.from_numpy(pictures(24, 9, 11))
    found = gpuaug.Augment([RandomPhotometricDistort(p=0.8)], **place)(images, seed=2).cpu()
    parameters = list(drawn(len(images), seed=2, p=0.8))
    assert len({str(each["channel_permutation"]) for each in parameters}) == 7
    for image, result, own in zip(images, found, parameters, strict=True):
        expected = v2.RandomPhotometricDistort().transform(image / 255, own)
        assert (result - expected).abs().max() * 255 <= TOLERANCE


def test_the_changes_come_as_often_as_torchvisions_and_independently():
    count = 8000
    rows = list(drawn(count, p=0.5))
    names = *FACTORS, "channel_permutation"
    ways = Counter(tuple(row[name] is None for name in names) for row in rows)
    assert len(ways) == 32
    assert all(abs(each - count / 32) < 65 for each in ways.values())
    orders = Counter(tuple(own) for row in rows if (own := row["channel_permutation"]))
    assert all(abs(orders[order] - count / 12) < 100 for order in ORDERS)
    assert abs(sum(row["contrast_before"] for row in rows) - count / 4) < 160
    twin = v2.RandomPhotometricDistort()
    for name in FACTORS:
        least, most = getattr(twin, name.removesuffix("_factor"))
        shares = [(row[name] - least) / (most - least) for row in rows if row[name] is not None]
        assert np.abs(np.sort(shares) - np.linspace(0, 1, len(shares))).max() < 0.03


def test_torchvisions_object_is_read():
    settings = (0.5, 1.0), (1.0, 1.0), (0.25, 2.0), (0.0, 0.5), 0.75
    plan = Plan(v2.Compose([v2.RandomPhotometricDistort(*settings)]))
    assert plan.description == [RandomPhotometricDistort(*settings)]
    assert not plan.has_host_segments


def test_without_ranges_it_only_reorders_the_channels():
    images = torch.arange(3, dtype=torch.uint8).view(1, 3, 1, 1).repeat(60, 1, 1, 1)
    step = RandomPhotometricDistort(None, None, None, None, p=1)
    found = gpuaug.Augment([step], dtype=torch.uint8, backend="cpu")(images, seed=0)
    assert set(map(tuple, found.view(-1, 3).tolist())) == set(ORDERS)


@pytest.mark.parametrize("settings", [{"hue": (-0.6, 0)}, {"contrast": (2, 1)}, {"p": 2}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(gpuaug.SettingsError, match=next(iter(settings))):
        RandomPhotometricDistort(**settings)
