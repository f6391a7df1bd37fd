"""Paired against Pillow, and against what the same steps make of the image."""

import io
import pickle
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision import transforms
from torchvision.transforms import v2

import gpuaug
from gpuaug import Paired
from tests.support.chains import chain
from tests.support.shards import encode, keys, load, picture, rgb, tar, write

SIZE = 24, 32
PHOTO = picture(0, *SIZE)
HINT = picture(1, *SIZE)
DEPTH = np.random.default_rng(0).integers(1, 1 << 16, SIZE).astype(np.uint16)
CROP = [gpuaug.RandomCrop(12), gpuaug.RandomHorizontalFlip(), gpuaug.RandomVerticalFlip()]


def png(image, **options):
    return encode(
        image if isinstance(image, Image.Image) else Image.fromarray(image), "PNG", **options
    )


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def tagged(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def paired(tmp_path, name, pairs, target=None, photo=None, **settings):
    """A Dataset of one batch, with a sample for each of `pairs`."""
    members = [
        member
        for key, pair in enumerate(pairs)
        for member in ((f"{key}.png", photo or png(PHOTO)), (f"{key}.{name}", pair))
    ]
    shard = write(tmp_path / f"{len(list(tmp_path.iterdir()))}.tar", tar(members))
    settings = {"transform": []} | settings
    return load(shard, len(pairs), targets={name: target or Paired()}, **settings)


def planes(image):
    return torch.from_numpy(np.array(image)).movedim(-1, 0)


def levels(values):
    return (255 * values).round().byte()


def test_a_pair_gets_the_resize_and_crop_of_pillow_and_no_colour_step(tmp_path):
    hint = encode(HINT)
    steps = [gpuaug.Resize(16), gpuaug.CenterCrop(16), gpuaug.ColorJitter(0.5), gpuaug.Normalize()]
    (batch,) = paired(tmp_path, "hint.jpg", [hint] * 2, transform=steps)
    theirs = transforms.functional.to_tensor(v2.CenterCrop(16)(v2.Resize(16)(rgb(hint))))
    torch.testing.assert_close(batch.targets["hint.jpg"], theirs.expand(2, -1, -1, -1))


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 150), marks=pytest.mark.slow)])
def test_a_copy_of_the_image_comes_out_as_the_image_after_any_chain(tmp_path, seeds):
    photo = png(picture(0))
    shard = write(tmp_path / "a.tar", tar([("0.png", photo), ("0.copy.png", photo)]))
    for seed in seeds:
        (batch,) = load(shard, transform=chain(seed), targets={"copy.png": Paired()})
        assert torch.equal(levels(batch.targets["copy.png"]), levels(batch.images)), chain(seed)


def test_a_pair_follows_each_view_through_random_warps(tmp_path, place):
    warp = gpuaug.RandomAffine(40, (0.2, 0.2), fill=9, interpolation="bilinear")
    views = gpuaug.Views([gpuaug.RandomResizedCrop(16), warp], CROP)
    (batch,) = paired(tmp_path, "copy.png", [png(PHOTO)] * 3, transform=views, **place)
    for pairs, images in zip(batch.targets["copy.png"], batch.images, strict=True):
        torch.testing.assert_close(pairs, images, atol=1.01 / 255, rtol=0)


@pytest.mark.parametrize("form", ["png", "jpeg"])
def test_a_large_pair_has_the_stored_pixels_at_scale_times_the_offset(tmp_path, form):
    large = encode(picture(1, 72, 96), form)
    name = f"large.{form}"
    (batch,) = paired(tmp_path, name, [large] * 8, Paired(scale=3), transform=CROP)
    assert len(batch.boxes.unique(dim=0)) > 4
    for row, (top, left, height, width) in enumerate((3 * batch.boxes).tolist()):
        theirs = planes(rgb(large))[:, top : top + height, left : left + width]
        flips = [axis for axis in (1, 2) if batch.matrices[row, 2 - axis, 2 - axis] < 0]
        assert torch.equal(batch.targets[name][row], theirs.flip(flips) / 255)


@pytest.mark.parametrize("name", ["box", "bicubic", "lanczos", "random"])
def test_a_large_pair_is_resized_to_scale_times_the_images_size(tmp_path, name):
    large = picture(1, 48, 64)
    steps = [gpuaug.Resize((13, 19), interpolation=name), gpuaug.CenterCrop(11)]
    (batch,) = paired(tmp_path, "large.png", [png(large)], Paired(scale=2), transform=steps)
    how = Image.Resampling[name.replace("random", "bicubic").upper()]
    theirs = large.resize((38, 26), how).crop((8, 2, 30, 24))
    torch.testing.assert_close(
        levels(batch.targets["large.png"][0]), planes(theirs), atol=1, rtol=0
    )


def test_a_picture_can_take_the_pixels_that_a_label_map_takes():
    item = {"image": PHOTO, "hint": np.array(HINT), "map": np.array(HINT)[..., 0]}
    targets = {"hint": Paired(interpolation="nearest"), "map": gpuaug.LabelMap(0)}
    (batch,) = load([item], transform=[gpuaug.Resize((13, 19))], targets=targets)
    assert torch.equal(levels(batch.targets["hint"][:, 0]), batch.targets["map"].byte())


def test_a_large_pair_stays_on_the_grid_through_padding_and_turns(tmp_path):
    large = png(np.array(PHOTO).repeat(2, axis=0).repeat(2, axis=1))
    steps = [gpuaug.RandomCrop(20, padding=6, fill=7), gpuaug.RandomRotation((90, 90)), *CROP]
    (batch,) = paired(tmp_path, "large.png", [large] * 4, Paired(scale=2), transform=steps)
    enlarged = batch.images.repeat_interleave(2, 2).repeat_interleave(2, 3)
    assert torch.equal(batch.targets["large.png"], enlarged)


def test_a_large_pair_is_mirrored_only_about_the_edge(tmp_path):
    large = png(np.array(PHOTO).repeat(2, axis=0).repeat(2, axis=1))
    mirrored = [gpuaug.Pad(3, padding_mode="symmetric")]
    (batch,) = paired(tmp_path, "large.png", [large], Paired(scale=2), transform=mirrored)
    assert torch.equal(batch.targets["large.png"][..., ::2, 1::2], batch.images)
    reflected = [gpuaug.Pad(3, padding_mode="reflect")]
    with pytest.raises(gpuaug.SettingsError, match='padding_mode="symmetric"'):
        paired(tmp_path, "large.png", [large], Paired(scale=2), transform=reflected)


def deep_png(colours):
    """16-bit RGB, which Pillow cannot write."""
    height, width, _ = colours.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in colours)
    header = struct.pack(">II5B", width, height, 16, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(own) - 4) + own + struct.pack(">I", zlib.crc32(own)) for own in chunks
    )


COLOURS = np.stack([DEPTH, DEPTH // 2, ~DEPTH], -1)
FLOATS = np.where(DEPTH % 7, DEPTH / 9, np.nan).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "data", "values"),
    [
        ("depth.png", png(DEPTH), DEPTH[None]),
        ("colours.png", deep_png(COLOURS), COLOURS.transpose(2, 0, 1)),
        ("depth.tif", encode(Image.fromarray(FLOATS), "TIFF"), FLOATS[None]),
        ("depth.npy", npy(FLOATS), FLOATS[None]),
        ("flow.npy", npy(np.stack([FLOATS, -FLOATS], -1)), np.stack([FLOATS, -FLOATS])),
        ("bands.npy", npy(np.stack([DEPTH] * 5)), np.stack([DEPTH] * 5)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_deep_map_keeps_its_values(tmp_path, name, data, values):
    steps = [gpuaug.Resize((8, 96)), gpuaug.Pad(1, 200), gpuaug.Normalize()]
    (batch,) = paired(tmp_path, name, [data], transform=steps)
    theirs = np.pad(values[:, 1::3].repeat(3, axis=2), [(0, 0), (1, 1), (1, 1)])
    assert batch.targets[name].dtype == torch.float32
    np.testing.assert_array_equal(batch.targets[name][0], theirs)


def test_a_deep_map_can_be_blended_and_normalized(tmp_path):
    target = Paired(gpuaug.Normalize(100, 50), interpolation="bilinear")
    steps = [gpuaug.CenterCrop(20), gpuaug.Resize(9), gpuaug.RandomHorizontalFlip(1)]
    (batch,) = paired(tmp_path, "depth.png", [png(DEPTH)], target, transform=steps)
    cut = torch.from_numpy(DEPTH[None, None, 2:22, 6:26].astype(np.float32))
    theirs = torch.nn.functional.interpolate(cut, 9, mode="bilinear", antialias=True).flip(-1)
    torch.testing.assert_close(batch.targets["depth.png"], (theirs - 100) / 50, atol=0.01, rtol=0)


def test_its_own_steps_come_last_and_draw_for_each_row(tmp_path):
    own = Paired([gpuaug.Grayscale(), transforms.ToTensor(), v2.Normalize([0.5], [0.5])])
    (batch,) = paired(tmp_path, "hint.png", [png(HINT)], pickle.loads(pickle.dumps(own)))
    theirs = transforms.functional.to_tensor(HINT.convert("L")) * 2 - 1
    torch.testing.assert_close(batch.targets["hint.png"][0], theirs, atol=2.01 / 255, rtol=0)

    jitter = [gpuaug.ColorJitter(0.5)]
    first, again = (
        next(iter(paired(tmp_path, "b.png", [png(PHOTO)] * 4, Paired(jitter), transform=jitter)))
        for _ in range(2)
    )
    assert torch.equal(first.targets["b.png"], again.targets["b.png"])
    assert len(torch.cat([first.targets["b.png"], first.images]).unique(dim=0)) == 8


def test_its_own_to_rgb_makes_a_picture_of_a_deep_map(tmp_path):
    target = Paired(gpuaug.ToRGB(value_range=(0, 65535)))
    (batch,) = paired(tmp_path, "depth.png", [png(DEPTH)], target)
    theirs = torch.from_numpy(np.rint(DEPTH / 257)).byte().expand(1, 3, -1, -1)
    assert torch.equal(levels(batch.targets["depth.png"]), theirs)


def test_pairs_can_be_held_in_memory():
    held = [HINT, np.array(HINT), planes(HINT), png(HINT), {"bytes": png(HINT)}]
    items = [{"image": PHOTO, "hint": hint} for hint in held]
    (batch,) = load(items, 5, transform=[], targets={"hint": Paired()})
    assert torch.equal(levels(batch.targets["hint"]), planes(HINT).expand(5, -1, -1, -1))


@pytest.mark.parametrize("form", ["png", "jpeg"])
def test_exif_turns_a_tagged_pair_and_an_untagged_one_needs_a_word(tmp_path, form):
    photo = png(PHOTO, exif=tagged(6))
    name = f"hint.{form}"
    hint = encode(HINT, form, exif=tagged(6))
    (batch,) = paired(tmp_path, name, [hint], photo=photo)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(hint)))
    assert torch.equal(levels(batch.targets[name][0]), planes(upright))

    plain = encode(HINT, form)
    with pytest.raises(gpuaug.DataError, match="does not say whether it is turned"):
        list(paired(tmp_path, name, [plain], photo=photo))
    with pytest.raises(gpuaug.DataError, match="so pass exif=False"):
        list(paired(tmp_path, name, [plain], photo=photo, exif=True))
    for data in plain, hint:
        (batch,) = paired(tmp_path, name, [data], photo=photo, exif=False)
        assert torch.equal(levels(batch.targets[name][0]), planes(rgb(plain)))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"<html>", "'hint.jpg' that is not an image"),
        (encode(HINT)[:-150], "'hint.jpg' that is a truncated JPEG"),
        (encode(picture(1, 24, 33)), r"of \(24, 33\), not \(24, 32\)"),
        (encode(picture(1, 48, 64)), r"Paired\(scale=2\)"),
    ],
    ids=["no image", "truncated", "size", "scale"],
)
def test_a_bad_pair_makes_a_bad_sample(tmp_path, bad, message):
    pairs = [encode(HINT), bad, encode(HINT)]
    with pytest.raises(gpuaug.DataError, match=f"sample '1' .*{message}"):
        list(paired(tmp_path, "hint.jpg", pairs))
    (batch,) = paired(tmp_path, "hint.jpg", pairs, on_error="skip")
    assert "1" not in keys([batch])
    assert (levels(batch.targets["hint.jpg"]) == planes(rgb(pairs[0]))).all()


def test_a_batch_of_pictures_and_maps_is_refused(tmp_path):
    with pytest.raises(gpuaug.DataError, match=r"'1' has a 1-channel map .* '0' an 8-bit picture"):
        list(paired(tmp_path, "hint.png", [png(HINT), png(DEPTH)]))


@pytest.mark.parametrize(
    "step",
    [gpuaug.Resize(8), gpuaug.RandomRotation(9), gpuaug.PerImage(np.flip)],
    ids=lambda step: type(step).__name__,
)
def test_own_steps_that_move_pixels_are_refused(step):
    with pytest.raises(gpuaug.SettingsError, match="Paired's steps"):
        Paired([step])
