"""Targets as people store them, and the errors for those that cannot be used."""

import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from gpuaug import Boxes, LabelMap, Values
from tests.support.shards import encode, load, picture, tar, write

CLASSES = np.random.default_rng(0).integers(0, 4, (8, 12), np.uint8)
GREY = Image.fromarray(CLASSES)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def palette(**options):
    image = GREY.convert("P")
    image.putpalette([200, 9, 9, 9, 200, 9, 9, 9, 200, 50, 50, 50])
    return encode(image, "PNG", **options)


def four_bit_grey():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = np.pad(CLASSES[:, ::2] << 4 | CLASSES[:, 1::2], ((0, 0), (1, 0)))
    header = b"IHDR" + struct.pack(">IIBBBBB", 12, 8, 4, 0, 0, 0, 0)
    chunks = header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode(GREY.transpose(Image.Transpose.ROTATE_90), "PNG", exif=exif)


def batch_of(tmp_path, name, contents, target, **settings):
    member = "json" if name.startswith("json:") else name
    members = []
    for key, content in enumerate(contents):
        members += [(f"{key}.jpg", encode(picture(0, 8, 12))), (f"{key}.{member}", content)]
    shard = write(tmp_path / "a.tar", tar(members))
    (batch,) = load(shard, **{"transform": [], "targets": {name: target}} | settings)
    return batch


MAPS = {
    "grey": ("png", encode(GREY, "PNG"), CLASSES),
    "palette": ("seg.png", palette(), CLASSES),
    "transparent palette": ("seg.png", palette(transparency=0, bits=2), CLASSES),
    "4 bits": ("png", four_bit_grey(), CLASSES),
    "1 bit": ("png", encode(Image.fromarray(CLASSES > 1), "PNG"), CLASSES > 1),
    "16 bits": ("png", encode(Image.fromarray(CLASSES * np.uint16(20000)), "PNG"), CLASSES * 2e4),
    "32 bits": ("tif", encode(Image.fromarray(CLASSES.astype("i4") - 1), "TIFF"), CLASSES - 1.0),
    "grey as RGBA": ("png", encode(GREY.convert("RGBA"), "PNG"), CLASSES),
    "own EXIF": ("png", turned(), CLASSES),
    "array": ("npy", npy(np.asfortranarray(CLASSES, ">i8")[None]), CLASSES),
    "floats": ("npy", npy(CLASSES[..., None] * 1.0), CLASSES),
}


@pytest.mark.parametrize("kind", MAPS)
def test_a_label_map_is_read_as_class_numbers(tmp_path, kind):
    name, content, expected = MAPS[kind]
    batch = batch_of(tmp_path, name, [content], LabelMap(-100), transform=[gpuaug.Pad((0, 1))])
    (found,) = batch.targets[name]
    assert found[1:-1].tolist() == expected.tolist()
    assert found[[0, -1]].unique().tolist() == [-100]


@pytest.mark.parametrize(
    ("name", "content", "target", "expected"),
    [
        ("json:a.b", b'{"a": {"b": [0.5, 2]}}', Values(), [0.5, 2]),
        ("json", b"[true, false]", Values(torch.bool), [True, False]),
        ("score", b"0.25\r\n", Values(torch.float16), 0.25),
        ("txt", "\ufeff1 2\n3 4\n".encode(), Values(torch.int64), [[1, 2], [3, 4]]),
        ("txt", b"9007199254740993", Values(torch.int64), 2**53 + 1),
        ("json:a", b'{"a": "1e-1"}', Values(torch.float64), 0.1),
        ("npy", npy(np.arange(3)), Values(torch.bfloat16, shape=3), [0, 1, 2]),
    ],
)
def test_values_become_one_tensor(tmp_path, name, content, target, expected):
    for settings in {}, {"image": False, "transform": None}:
        found = batch_of(tmp_path, name, [content] * 2, target, **settings).targets[name]
        assert found.dtype == target.dtype
        assert found.tolist() == [expected] * 2


def test_a_sample_may_have_no_box_or_a_bare_one(tmp_path):
    rows = batch_of(tmp_path, "json", [b"[]", b"[1, 2, 3, 4]"], Boxes()).targets["json"]
    assert [row["boxes"].shape for row in rows] == [(0, 4), (1, 4)]
    assert [row["kept"].tolist() for row in rows] == [[], [0]]


@pytest.mark.parametrize(
    ("name", "content", "target", "complaint"),
    [
        ("png", encode(GREY.resize((6, 4)), "PNG"), LabelMap(), r"\(8, 12\) pixels.*\(4, 6\)"),
        ("npy", npy(CLASSES.T), LabelMap(), "Turn it to match"),
        ("png", encode(picture(0, 8, 12), "PNG"), LabelMap(), "has colours"),
        ("seg.jpg", encode(GREY), LabelMap(), "keeps no class numbers"),
        ("png", encode(GREY, "PNG")[:60], LabelMap(), "has a 'png' that"),
        ("npy", npy(CLASSES / 2), LabelMap(), "fractions"),
        ("json:a", b'{"b": 1}', Values(), "no field 'a'.*Check targets="),
        ("json:a", b'{"a": null}', Values(), "None as its 'json:a'"),
        ("json", b"[[1], [2, 3]]", Values(), "no even array"),
        ("txt", b"0,5", Values(), "'0,5'.*Write decimals with a point"),
        ("txt", b"", Values(), "no value"),
        ("txt", b"nan", Values(), "NaN"),
        ("txt", b"0.5", Values(torch.int64), "cannot hold"),
        ("txt", b"1e6", Values(torch.float16), "cannot hold"),
        ("txt", b"1 2", Values(shape=3), r"shape \(2,\), and not \(3,\)"),
        ("json", b"[[0, 1, 1, 5, 5]]", Boxes(), r"boxes are \[N, 4\]"),
        ("json", b"[[5, 5, 2, 2]]", Boxes(), "negative as xyxy"),
        ("json", b"[[0.5, 0.5, 0.2, 0.2]]", Boxes("cxcywh"), "normalized=True"),
        ("json", b"[[1, 1, 6, 6]]", Boxes(normalized=True), "leave normalized=True out"),
        ("json", b"[[1, 1, 20, 6]]", Boxes(), r"box \[1, 1, 20, 6\].* far outside.* 12 wide"),
        ("json", b"[[1, -5, 4, 9]]", Boxes("xywh"), "far outside"),
        ("json", b"[[13, 1, 14, 6]]", Boxes(), "far outside"),
        ("json", b"[[0.5, 0.5, 1.6, 0.9]]", Boxes(normalized=True), "far outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_target_is_a_bad_sample(tmp_path, name, content, target, complaint):
    with pytest.raises(gpuaug.DataError, match=f"sample '0'.*{complaint}"):
        batch_of(tmp_path, name, [content], target)


def test_boxes_are_clipped_if_they_reach_a_little_outside_or_are_allowed_to(tmp_path):
    (row,) = batch_of(tmp_path, "json", [b"[[-1, 2, 14, 9], [-9, -9, -9, -9]]"], Boxes()).targets[
        "json"
    ]
    assert row["boxes"].tolist() == [[0, 2, 12, 8]]
    far = [b"[[20, 1, 30, 6], [1, 1, 90, 6]]"]
    (row,) = batch_of(tmp_path, "json", far, Boxes(allow_outside=True)).targets["json"]
    assert (row["boxes"].tolist(), row["kept"].tolist()) == ([[1, 1, 12, 6]], [1])


@pytest.mark.parametrize(
    "step", [gpuaug.Pad(1), gpuaug.CenterCrop((8, 14)), gpuaug.RandomRotation((30, 30))]
)
def test_padding_needs_a_fill_where_255_is_a_class(tmp_path, step):
    for classes in 255 * (CLASSES > 1), 253 + CLASSES.astype(int):
        with pytest.raises(gpuaug.DataError, match=r"255 as a class.*Give LabelMap a fill"):
            batch_of(tmp_path, "npy", [npy(classes)], LabelMap(), transform=[step])
        for fill in 0, 255:
            batch = batch_of(tmp_path, "npy", [npy(classes)], LabelMap(fill), transform=[step])
            assert batch.targets["npy"][0, 0, 0] == fill
    with_ignored = npy(np.where(CLASSES == 3, 255, CLASSES))
    batch = batch_of(tmp_path, "npy", [with_ignored], LabelMap(), transform=[step])
    assert batch.targets["npy"][0, 0, 0] == 255


def test_a_steps_own_fill_for_masks_must_be_the_maps(tmp_path):
    steps = v2.Compose([v2.Pad(1, fill={tv_tensors.Mask: 7, "others": 0})])
    with pytest.raises(gpuaug.SettingsError, match=r"LabelMap\(fill=7\)"):
        batch_of(tmp_path, "npy", [npy(CLASSES)], LabelMap(), transform=gpuaug.Views(steps))
    batch = batch_of(tmp_path, "npy", [npy(CLASSES)], LabelMap(fill=7), transform=steps)
    assert batch.targets["npy"][0, 0, 0] == 7


def test_a_white_mask_needs_no_fill_until_something_is_filled(tmp_path):
    white = 255 * (CLASSES > 1)
    steps = [gpuaug.Pad(1, padding_mode="edge")]
    found = batch_of(tmp_path, "npy", [npy(white)], LabelMap(), transform=steps).targets["npy"]
    assert found.tolist() == [np.pad(white, 1, "edge").tolist()]
    ranks = {"rank": 1, "world_size": 2, "filler": "ignore"}
    with pytest.raises(gpuaug.SettingsError, match="Give LabelMap a fill"):
        batch_of(tmp_path, "npy", [npy(white)] * 3, LabelMap(), **ranks)


def test_a_sample_with_a_bad_map_can_be_skipped(tmp_path):
    contents = [encode(image, "PNG") for image in (GREY, GREY.resize((6, 4)), ImageOps.flip(GREY))]
    batch = batch_of(tmp_path, "png", contents, LabelMap(), on_error="skip")
    assert batch.valid.tolist() == [True, False, True]
    assert batch.targets["png"][2].tolist() == CLASSES[::-1].tolist()


def test_ragged_and_missing_targets_are_named(tmp_path):
    with pytest.raises(gpuaug.DataError, match=r"'1' has a 'txt' of shape \(3,\).*\(2,\)"):
        batch_of(tmp_path, "txt", [b"1 2", b"1 2 3"], Values())
    with pytest.raises(gpuaug.DataError, match=r"no \.seg\.png member.*Correct targets="):
        batch_of(tmp_path, "txt", [b"1"], Values(), targets={"seg.png": LabelMap()})


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"mix": gpuaug.Mix(3, mixup=1.0)}, "the LabelMap 'png' cannot follow"),
        ({"mix": gpuaug.Mix(3, mixup=1.0), "targets": {"txt": Values()}}, "not blend the Values"),
        ({"transform": [gpuaug.PerImage(ImageOps.flip)]}, "moves_pixels=False"),
        ({"transform": [ImageOps.flip]}, "flip might move pixels"),
        ({"transform": None, "image": False}, "follows an image"),
        ({"targets": {"png": LabelMap}}, "targets must map"),
        ({"targets": ["png"]}, "targets must map"),
    ],
)
def test_what_cannot_go_together_is_refused_at_once(small, settings, complaint):
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        load(small, **{"targets": {"png": LabelMap()}} | settings)
