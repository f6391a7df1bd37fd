"""A target lies on its photo, or is refused, whichever way EXIF turns that."""

import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

import gpuaug
from tests.support.shards import encode, load

STORED = np.zeros((16, 24), np.uint8)
STORED[:8, :16] = 200
MAP = {"mask": gpuaug.LabelMap()}


def tagged(orientation, format="PNG"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode(Image.fromarray(STORED), format, exif=exif)


def opened(data):
    return Image.open(io.BytesIO(data))


def upright(orientation):
    return np.asarray(ImageOps.exif_transpose(opened(tagged(orientation))))


def dataset(photo, mask, targets=MAP, **settings):
    return load([{"image": photo, "mask": mask}], transform=[], targets=targets, **settings)


def shown(photo, mask, **settings):
    """The map, which must lie on the photo."""
    (batch,) = dataset(photo, mask, **settings)
    assert torch.equal(batch.images[:, 0] > 0.4, batch.targets["mask"] > 0)
    return batch.targets["mask"][0].numpy()


@pytest.mark.parametrize("form", [bytes, opened])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_an_untagged_map_is_refused_until_exif_is_given(format, form):
    for orientation in 2, 3, 5, 6:
        file = tagged(orientation, format)
        with pytest.raises(gpuaug.DataError, match=r"EXIF turns.*exif=True.*exif=False"):
            shown(form(file), STORED)
        assert np.array_equal(shown(form(file), STORED, exif=False), STORED)
        right = upright(orientation)
        assert np.array_equal(shown(form(file), right, exif=True), right)
    assert np.array_equal(shown(form(tagged(1, format)), STORED), STORED)


def test_a_map_with_its_own_tag_is_turned_like_its_photo():
    file = tagged(6)
    for photo, mask in (file, file), (opened(file), file), (file, opened(tagged(6, "TIFF"))):
        assert np.array_equal(shown(photo, mask), upright(6))
        assert np.array_equal(shown(photo, mask, exif=False), STORED)
    with pytest.raises(gpuaug.DataError, match="a decoded image that does not say"):
        shown(STORED, file)
    assert np.array_equal(shown(upright(6), file, exif=True), upright(6))


def test_boxes_are_refused_unless_there_are_none():
    targets = {"mask": gpuaug.Boxes()}
    with pytest.raises(gpuaug.DataError, match="EXIF turns"):
        list(dataset(tagged(3, "JPEG"), [[0, 0, 16, 8]], targets))
    (batch,) = dataset(tagged(3, "JPEG"), [], targets)
    assert batch.targets["mask"][0]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    "settings",
    [
        {"decoded_cache_size": "1 MB"},
        {"transform": [gpuaug.PerImage(abs, "numpy", moves_pixels=False), gpuaug.CenterCrop(8)]},
    ],
)
def test_the_tag_is_known_on_every_way_to_the_batch(settings):
    item = {"image": tagged(3, "JPEG"), "mask": STORED}
    data = load([item], **{"transform": [gpuaug.CenterCrop(8)], "targets": MAP} | settings)
    for _ in range(2):
        with pytest.raises(gpuaug.DataError, match="EXIF turns"):
            list(data)


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_a_photo_in_memory_keeps_its_tag_through_a_cooker(format):
    source = gpuaug.InMemory([opened(tagged(6, format))])
    cookers = [gpuaug.Cooker(lambda sample, _: {"image": sample["image"], "mask": STORED})]
    for exif, right in (None, upright(6)), (False, STORED):
        (batch,) = load(source, transform=[], cookers=cookers, exif=exif)
        assert np.array_equal(batch.images[0, 0] > 0.4, right > 0)
    with pytest.raises(gpuaug.DataError, match="EXIF turns"):
        list(load(source, transform=[], cookers=cookers, targets=MAP))


def test_a_map_with_several_pages_is_refused():
    page = Image.fromarray(STORED)
    with pytest.raises(gpuaug.DataError, match="'mask' that has several pages"):
        shown(STORED, encode(page, "TIFF", save_all=True, append_images=[page]))


def test_the_other_setting_is_advised_only_where_it_fits():
    with pytest.raises(gpuaug.DataError, match="so pass exif=False"):
        shown(tagged(6, "JPEG"), STORED, exif=True)
    with pytest.raises(gpuaug.DataError, match="so pass exif=True"):
        shown(tagged(6, "JPEG"), upright(6), exif=False)
    with pytest.raises(gpuaug.DataError) as caught:
        shown(tagged(1, "JPEG"), upright(6))
    assert "exif" not in str(caught.value)
