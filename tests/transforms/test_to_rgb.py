"""ToRGB gives the same pixels however an image arrives, and without it nothing is guessed."""

import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset
from torchvision.transforms.functional import to_tensor

import gpuaug
from gpuaug import ToRGB
from gpuaug.pixels import arrays
from gpuaug.pixels.rgb import Converter
from tests.support.rasters import chunk, png, tiff
from tests.support.references import levels
from tests.support.shards import encode, load, picture, tar, write

RGB = np.asarray(picture(0, 12, 16))
GREY = RGB[..., :1]
ALPHA = np.linspace(0, 255, GREY.size).astype(np.uint8).reshape(GREY.shape)
RGBA = np.dstack([RGB, ALPHA])
GROUND = (250, 128, 7)


def first(source, transform=(), **settings):
    batch, *_ = load(source, 2, transform=transform, threads=1, **settings)
    return levels(batch.images[0]).round()


def opened(data):
    return Image.open(io.BytesIO(data))


def over_ground(image):
    ground = Image.new("RGBA", image.size, GROUND)
    return np.asarray(Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB"))


def from_cache(data, step):
    dataset = load(gpuaug.InMemory([data]), 1, transform=step, decoded_cache_size="1 MB")
    list(dataset)
    (batch,) = dataset
    assert dataset.stats()["cache_hits"] >= 1
    return levels(batch.images[0]).round()


ROUTES = {
    "bytes": lambda data, step: first(gpuaug.InMemory([data]), step),
    "pillow": lambda data, step: first(gpuaug.InMemory([opened(data)]), step),
    "map-style": lambda data, step: first([(opened(data), 0)], step),
    "cache": from_cache,
    "augment": lambda data, step: levels(gpuaug.Augment(step)([opened(data)])[0]).round(),
}
each_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


@each_route
def test_one_range_scales_and_clips_every_deep_image(route, caplog):
    right = GREY.copy()
    right[0, :2, 0] = 0, 255
    values = 1000 + 4 * GREY.astype(np.int64)
    values[0, :2, 0] = 3, 30_000
    for data in png(values.astype("u2")), *(tiff(values.astype(t)) for t in ("i2", "i4", "f4")):
        assert (route(data, ToRGB(value_range=(1000, 2020))) == right).all()
    assert (route(png(RGB), ToRGB(value_range=(1000, 2020))) == RGB).all()
    assert not caplog.records


@each_route
def test_transparency_of_any_kind_shows_the_background(route, caplog):
    palette = Image.fromarray(RGB).quantize(8)
    for data in (
        png(RGBA),
        png(np.dstack([GREY, ALPHA])),
        png(RGB, chunk(b"tRNS", RGB[3, 3].astype(">u2").tobytes())),
        encode(palette, "PNG", transparency=bytes(range(0, 256, 32))),
        encode(palette, "GIF", transparency=2),
    ):
        assert np.abs(route(data, ToRGB(background=GROUND)) - over_ground(opened(data))).max() <= 1
    assert not caplog.records


def test_arrays_and_tensors_with_alpha_show_the_background():
    step = ToRGB(background=GROUND)
    tensor = torch.from_numpy(RGBA).permute(2, 0, 1)
    found = [first(gpuaug.InMemory([RGBA]), step), first([(tensor, 0)], step)]
    for images in [RGBA], [tensor], tensor[None]:
        found.append(levels(gpuaug.Augment(step)(images)[0]).round())
    assert np.abs(np.array(found) - over_ground(Image.fromarray(RGBA))).max() <= 1


def test_16_bit_colour_keeps_its_lower_bits(tmp_path):
    values = np.dstack([RGB.astype("u2") * 3, ALPHA.astype("u2") * 257])
    path = write(tmp_path / "a.tar", tar([("a.png", png(values))]))
    found = first(path, ToRGB(value_range=(0, 765), background=GROUND))
    assert np.abs(found - over_ground(Image.fromarray(RGBA))).max() <= 1


@pytest.mark.parametrize("bands", [1, 3])
def test_a_16_bit_colour_key_is_transparent(bands):
    values = RGB[..., :bands].astype("u2") * 257
    values[0, 0] = 40_001
    values[0, 1] = 40_002
    data = png(values, chunk(b"tRNS", values[0, 0].astype(">u2").tobytes()))
    found = first(gpuaug.InMemory([data]), ToRGB(background=GROUND))
    assert found[0, :2].tolist() == [list(GROUND), [156] * 3]


def with_hot_pixel(values):
    values = values.copy()
    values[0, 0] = 65535
    return values


WIDE = GREY.astype("u2")
MISFITS = {  # With the range that suits each.
    "floats to 255": (tiff(GREY.astype("f4")), (0, 255)),
    "floats around 0": (tiff(GREY.astype("f4") / 127.5 - 1), (-1, 1)),
    "floats divided twice": (tiff(GREY.astype("f4") / 255**2), (0, 1 / 255)),
    "8 bits in 32": (tiff(GREY.astype("i4")), (0, 255)),
    "8 bits in 16": (png(WIDE), (0, 255)),
    "14 bits in 16": (png(WIDE * 64), (0, 255 * 64)),
    "a narrow band": (png(30_000 + WIDE * 4), (30_000, 31_020)),
}


@each_route
def test_what_does_not_suit_its_scale_is_refused_until_it_has_a_range(route):
    for data, value_range in MISFITS.values():
        with pytest.raises(gpuaug.Error, match=r"values from.*ToRGB\(value_range"):
            route(data, [])
        assert (route(data, ToRGB(value_range=value_range)) == GREY).all()


@each_route
def test_dark_16_bit_colour_is_refused_in_any_format(route):
    dark = RGB.astype("u2") * 16
    ppm = b"P6 16 12 65535 " + dark.astype(">u2").tobytes()
    for data in png(dark), tiff(dark, 2), ppm:
        with pytest.raises(gpuaug.Error, match=r"nearly black.*ToRGB\(value_range"):
            route(data, [])
        assert np.abs(route(data, ToRGB(value_range=(0, 65535))) - dark / 257).max() <= 1


def test_a_hot_pixel_does_not_hide_that_the_rest_is_dark():
    with pytest.raises(gpuaug.DataError, match="nearly black"):
        first(gpuaug.InMemory([png(with_hot_pixel(WIDE * 16))]))
    on_black = with_hot_pixel(0 * WIDE)
    assert (first(gpuaug.InMemory([png(on_black)])) == on_black // 257).all()


@each_route
def test_floats_are_0_to_1_and_a_dark_8_bit_photo_is_no_fault(route, caplog):
    assert (route(tiff(GREY // 4 / np.float32(255)), []) == GREY // 4).all()
    for dark in RGB // 64, 0 * RGB:
        for step in [], ToRGB(value_range=(0, 4095)):
            assert (route(png(dark), step) == dark).all()
    assert not route(png(0 * WIDE), []).any()
    assert not caplog.records


def test_a_range_that_cannot_be_meant_for_an_image_is_refused():
    loaded = opened(png(RGB.astype("u2") * 16))
    loaded.load()
    for image, words in (
        (png(WIDE * 257), "nearly white"),
        (tiff(GREY / np.float32(255)), "nearly black"),
        (loaded, "does not apply"),
    ):
        with pytest.raises(gpuaug.DataError, match=words):
            first(gpuaug.InMemory([image]), ToRGB(value_range=(0, 4095)))


def drawing(ink, ground):
    bands = np.zeros((12, 16, 4), np.uint8)
    bands[..., :3] = ground
    bands[3:9, 4:12] = (*ink, 255)
    return bands


@each_route
def test_a_picture_that_needs_its_alpha_is_refused_until_it_has_a_background(route):
    black, white, red = (0, 0, 0), (255, 255, 255), (255, 0, 0)
    logo = drawing(black, black)
    logo[3:5, 4:12, :3] = red
    cut_out = np.dstack([RGB, logo[..., 3]])
    for bands in drawing(black, black), drawing(white, white)[..., 2:], logo, cut_out:
        data = png(bands)
        with pytest.raises(gpuaug.Error, match=r"transparent.*ToRGB\(background"):
            route(data, [])
        assert np.abs(route(data, ToRGB(background=GROUND)) - over_ground(opened(data))).max() <= 1
    assert (route(png(cut_out), ToRGB(drop_extras=True)) == RGB).all()
    assert (route(png(RGBA), []) == RGB).all()
    assert (route(png(drawing(red, black)), []) == drawing(red, black)[..., :3]).all()


@pytest.mark.parametrize("ink", [0, 255])
def test_the_advised_background_shows_the_drawing(ink):
    source = gpuaug.InMemory([drawing((ink,) * 3, ink)])
    with pytest.raises(gpuaug.DataError, match=rf"background={255 - ink}\)"):
        first(source)
    assert np.unique(first(source, ToRGB(background=255 - ink))).tolist() == [0, 255]


def test_arrays_and_tensors_that_need_their_alpha_are_refused():
    array = drawing((0, 0, 0), (0, 0, 0))
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    for images in [array], [tensor], tensor[None], array[None]:
        with pytest.raises(gpuaug.SettingsError, match=r"images\[0\].*blank.*ToRGB"):
            gpuaug.Augment([])(images)
    with pytest.raises(gpuaug.DataError, match=r"blank.*ToRGB"):
        first([(tensor, 0)])
    with pytest.raises(gpuaug.DataError, match="another background"):
        first([(tensor, 0)], ToRGB(background=0))


def test_alpha_off_the_host_needs_a_setting_and_is_never_read():
    batch = torch.empty(2, 4, 8, 8, dtype=torch.uint8, device="meta")  # It has no values to read.
    for images in batch, list(batch):
        with pytest.raises(gpuaug.SettingsError, match=r"alpha band on meta.*ToRGB"):
            gpuaug.Augment([])(images)
        for converter in Converter(drop_extras=True), Converter(background=GROUND):
            assert arrays.images_of(images, converter)[0].shape == (8, 8, 3)


def test_a_speck_of_colour_does_not_hide_that_the_picture_is_in_the_alpha():
    shading = np.dstack([0 * RGB, ALPHA.clip(20)])
    shading[0, 0, :3] = 255
    thin = np.zeros((200, 200, 4), np.uint8)
    thin[101, :, 3] = 255
    thin[101, :3, 0] = 255
    for bands in shading, thin:
        with pytest.raises(gpuaug.DataError, match=r"transparent.*background=255"):
            first([bands])
        found = first([bands], ToRGB(background=GROUND))
        assert np.abs(found - over_ground(Image.fromarray(bands))).max() <= 1


def test_items_in_memory_keep_their_alpha_and_depth_under_a_wrapper():
    step = ToRGB(value_range=(0, 255 * 128), background=GROUND)
    blank = drawing((0, 0, 0), (0, 0, 0))
    for image, right in (
        (RGBA, over_ground(Image.fromarray(RGBA))),
        (blank, over_ground(Image.fromarray(blank))),
        (opened(png(WIDE * 128)), GREY),
    ):
        assert np.abs(first(ConcatDataset([gpuaug.InMemory([image])]), step) - right).max() <= 1
    assert np.array_equal(gpuaug.InMemory([Image.fromarray(RGB).convert("RGBA")])[-1], RGB)


@pytest.mark.parametrize("source", [list, gpuaug.InMemory])
def test_deep_arrays_and_tensors_have_the_scale_of_their_type(source):
    tensor = to_tensor(Image.fromarray(RGB))
    for image in tensor, tensor.half(), RGB / 255, (RGB.astype("u2") * 257).astype(">u2"):
        assert (first(source([image])) == RGB).all()
    assert np.abs(first(source([tensor.bfloat16()])) - RGB).max() <= 1
    for image, value_range in (
        (RGB.astype("f4"), (0, 255)),
        (RGB.astype("i8"), (0, 255)),
        (RGB.astype("u2") * 16, (0, 4080)),
        (tensor * 2 - 1, (-1, 1)),
    ):
        with pytest.raises(gpuaug.DataError, match=r"values from.*ToRGB\(value_range"):
            first(source([image]))
        assert (first(source([image]), ToRGB(value_range=value_range)) == RGB).all()
    with pytest.raises(gpuaug.Error, match="four float64 bands"):
        first(source([RGBA / 255]))


def test_a_range_may_clip_a_page_s_paper_but_not_all_of_an_image():
    step = ToRGB(value_range=(3000, 55_000))
    page = np.full((40, 16, 1), 60_000, np.uint16)
    page[5] = 3000
    assert (first([png(page)], step) == np.where(page == 3000, 0, 255)).all()
    for values, words in (WIDE, "nearly black"), (60_000 + WIDE, "nearly white"):
        with pytest.raises(gpuaug.DataError, match=words):
            first([png(values)], step)


def test_one_bright_pixel_leaves_the_others_as_they_are():
    plain = GREY.astype("i2") * 100
    spotted = plain.copy()
    spotted[0, 0] = 32_767
    found = [first(gpuaug.InMemory([tiff(values)])) for values in (plain, spotted)]
    assert np.array_equal(found[0][1:], found[1][1:]) and found[0].max() > 100


def test_values_that_fit_no_scale_are_refused_with_the_remedy():
    with pytest.raises(gpuaug.DataError, match=r"from -\d+ to .*ToRGB\(value_range"):
        first(gpuaug.InMemory([tiff(GREY.astype("i2") - 1000)]))
    with pytest.raises(gpuaug.DataError, match="NaN"):
        first(gpuaug.InMemory([tiff(GREY * np.float32("nan"))]), ToRGB(value_range=(0, 1)))


def test_it_stands_before_views_or_in_each_and_survives_pickling():
    step = ToRGB(background=255)
    flip = gpuaug.RandomHorizontalFlip(1)
    clear = [np.zeros((4, 4, 4), np.uint8)]
    for transform in [step, gpuaug.Views(flip, [])], gpuaug.Views([step, flip], step):
        augment = pickle.loads(pickle.dumps(gpuaug.Augment(transform)))
        assert [levels(view[0]).round().min() for view in augment(clear)] == [255, 255]
    data = pickle.loads(pickle.dumps(load(gpuaug.InMemory(clear), transform=step)))
    assert levels(next(iter(data)).images[0]).round().min() == 255


def test_a_field_of_an_image_in_memory_is_still_its_rgb():
    (batch,) = load(gpuaug.InMemory([RGBA]), 1, fields="image")
    assert np.array_equal(batch.fields["image"][0], RGB)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: ToRGB(value_range=(5, 5)), "black < white"),
        (lambda: ToRGB(value_range=4095), "black < white"),
        (lambda: ToRGB(background=(1.0, 1.0, 1.0)), "whole number from 0 to 255"),
        (lambda: ToRGB(background=(0, 0, 0, 0)), "1 or 3"),
        (lambda: gpuaug.Augment([gpuaug.RandomHorizontalFlip(), ToRGB()]), "to the start"),
        (lambda: gpuaug.Augment([gpuaug.Views(gpuaug.Resize(8)), ToRGB()]), "to the start"),
        (lambda: gpuaug.Augment([ToRGB(), ToRGB()]), "twice"),
        (lambda: gpuaug.Augment(gpuaug.Views(ToRGB(background=9), [])), "share one decode"),
    ],
)
def test_wrong_settings_are_refused(build, words):
    with pytest.raises(gpuaug.SettingsError, match=words):
        build()
