"""aspect_buckets, the choice of a bucket, and the buckets and sizes that Bucketed takes."""

import math

import numpy as np
import pytest
import torch

from gpuaug import Bucketed, SettingsError, aspect_buckets
from tests.support.buckets import BUCKETS, assigned, counted, dataset, nearest

SIZES = [(40, 22), (30, 30), (20, 70000)]
HEIGHTS, WIDTHS = zip(*SIZES, strict=True)


def test_the_list_is_kohyas():
    wide = [(256, 832), (256, 896), (256, 960), (256, 1024), (320, 704), (320, 768), (384, 640)]
    wide.append((448, 576))
    all_ = [*wide, (512, 512), *(size[::-1] for size in wide)]
    assert aspect_buckets(512, max_side=1024) == sorted(all_, key=lambda size: size[::-1])
    assert aspect_buckets(512) == aspect_buckets((256, 1024))
    sdxl = aspect_buckets(1024, step=64, min_side=256, max_side=2048)
    assert {(1024, 1024), (896, 1152), (832, 1216), (768, 1344), (640, 1536)} < set(sdxl)
    assert all(h * w <= 1024**2 and not h % 64 and not w % 64 for h, w in sdxl)


@pytest.mark.parametrize(
    ("resolution", "options", "said"),
    [
        (128, {}, "min_side=256"),
        (4096, {}, "max_side=2048"),
        (512, {"step": 0}, "step"),
        (512, {"min_side": 200}, "multiple of step"),
        (512.0, {}, "resolution"),
    ],
)
def test_a_list_that_cannot_be_made_is_refused(resolution, options, said):
    with pytest.raises(SettingsError, match=said):
        aspect_buckets(resolution, **options)


@pytest.mark.parametrize(
    "buckets", [aspect_buckets(1024), [(4, 8), (4, 4), (8, 8), (8, 4), (4, 12), (2, 4)], [(5, 5)]]
)
def test_a_photo_gets_kohyas_bucket_also_in_a_tie(buckets):
    rng = np.random.default_rng(0)
    extreme = [(1, 2**31 - 1), (2**31 - 1, 1)]
    sizes = [*rng.integers(1, 4000, (1500, 2)), *rng.integers(1, 17, (500, 2)), *buckets, *extreme]
    batches = assigned(dataset(Bucketed(counted(len(sizes)), buckets, sizes), 4096, shuffle=False))
    chosen = {number: bucket for bucket, own in batches for number in own}
    assert chosen == {number: nearest(size, buckets) for number, size in enumerate(sizes)}


def test_sizes_may_come_in_any_usual_form_and_are_copied():
    array = np.array(SIZES)
    forms = [
        SIZES,
        array,
        array.astype(np.float32),
        array.astype(object),
        np.asfortranarray(array),
        torch.tensor(SIZES),
        torch.tensor(SIZES, dtype=torch.float64, requires_grad=True),
        {"width": WIDTHS, "height": HEIGHTS, "original_height": [1] * 3},
        np.rec.fromarrays([WIDTHS, HEIGHTS], names="w,h"),
    ]
    sources = [Bucketed(counted(3), BUCKETS, form) for form in forms]
    array[:] = 1
    assert all(np.array_equal(source.sizes, SIZES) for source in sources)


@pytest.mark.slow
def test_a_tables_columns_are_taken_by_name():
    pandas, pyarrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    columns = {"url": list("abc"), "WIDTH": WIDTHS, "HEIGHT": HEIGHTS}
    frame = pandas.DataFrame(columns)
    for table in frame, frame.convert_dtypes(), pyarrow.table(columns), pandas.DataFrame(SIZES):
        assert np.array_equal(Bucketed(counted(3), BUCKETS, table).sizes, SIZES)
    assert np.array_equal(Bucketed(counted(3), BUCKETS, pandas.Series(SIZES)).sizes, SIZES)
    frame = frame.convert_dtypes()
    frame.loc[1, "WIDTH"] = None
    with pytest.raises(SettingsError, match=r"sizes\[1\]"):
        Bucketed(counted(3), BUCKETS, frame)


@pytest.mark.parametrize("bad", [math.nan, math.inf, 0, -3, 2.5, None, 2**31, 10**400])
def test_a_size_that_no_photo_has_is_named(bad):
    with pytest.raises(SettingsError, match=r"sizes\[2\] is .*gpuaug.Subset"):
        Bucketed(counted(3), BUCKETS, [(4, 4), (5, 5), (6, bad)])


@pytest.mark.parametrize(
    "sizes",
    [[], [4, 4], [HEIGHTS, WIDTHS], [(1, 2), (3,)], "sizes.npy", {"a": (1, 2)}, len, [("4", "4")]],
)
def test_sizes_of_another_form_are_refused(sizes):
    with pytest.raises(SettingsError, match="sizes must"):
        Bucketed(counted(3), BUCKETS, sizes)


def test_too_few_sizes_are_refused_once_the_samples_are_counted():
    with pytest.raises(SettingsError, match=r"has 3 sizes, but .* has 4 samples"):
        len(dataset(Bucketed(counted(4), BUCKETS, SIZES)))


@pytest.mark.parametrize(
    "buckets", [[], None, 512, (512, 512), [(0, 4)], [(4.5, 4)], [(1, 2, 3)], [(4, 4)] * 5000]
)
def test_what_is_no_list_of_buckets_is_refused(buckets):
    with pytest.raises(SettingsError, match="bucket"):
        Bucketed(counted(3), buckets)
