"""ToRGB gives the same pixels however an image arrives, and without it a guess is reported."""

import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import gpuaug
from gpuaug import ToRGB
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


@pytest.mark.parametrize(
    ("image", "step", "words"),
    [
        (tiff(GREY.astype("f4")), [], "guessed 0 to 255"),
        (png(GREY.astype("u2") * 16), [], "comes out dark"),
        (png(RGB.astype("u2") * 16), [], "comes out dark"),
        (png(RGBA), [], "transparent pixels"),
        (png(GREY.astype("u2") * 257), ToRGB(value_range=(0, 4095)), "nearly all above"),
        (opened(png(RGB.astype("u2") * 16)), ToRGB(value_range=(0, 4095)), "does not apply"),
    ],
    ids=range(6),
)
def test_a_guess_or_a_likely_mistake_is_reported_once(image, step, words, caplog):
    data = load(gpuaug.InMemory([image] * 6), 2, transform=step)
    assert len([*data, *data]) == 6
    (message,) = caplog.messages
    assert words in message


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
        (
            lambda: load(
                gpuaug.InMemory([b""]), transform=ToRGB(background=0), clip=gpuaug.Clip(2, 2)
            ),
            "does not apply to a clip",
        ),
    ],
)
def test_wrong_settings_are_refused(build, words):
    with pytest.raises(gpuaug.SettingsError, match=words):
        build()
