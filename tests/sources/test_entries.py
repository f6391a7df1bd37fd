"""Plain samples are read without a record for each, and come out as their records would."""

import sys

import pytest

import gpuaug
from gpuaug.samples.label_reader import LabelReader
from gpuaug.samples.members import Members
from tests.support.references import assert_same
from tests.support.shards import encode, load, photo_shard, picture, tar, write
from tests.support.trees import tree

JPEG, PNG = encode(picture(0)), encode(picture(1), "PNG")
ODD = [
    *[("plain.jpg", JPEG), ("plain.cls", b"007")],
    *[("line.cls", b"12\r\n"), ("line.png", PNG), ("line.txt", b"a caption")],
    *[("float.jpg", JPEG), ("float.cls", b"7.0")],
    *[("negative.jpg", JPEG), ("negative.cls", b"-1")],
    *[("unlabelled.jpeg", JPEG)],
    *[("größe/\udcff.jpg", JPEG), ("größe/\udcff.v2.cls", b"9" * 18)],
    *[("two.jpg", JPEG), ("two.png", PNG), ("two.cls", b"1")],
    *[("labels.jpg", JPEG), ("labels.v2.cls", b"1"), ("labels.cls", b"2")],
    *[("empty.jpg", b""), ("empty.cls", b"1")],
    *[("blank.jpg", JPEG), ("blank.cls", b"")],
    *[("word.jpg", JPEG), ("word.cls", b"cat")],
    *[("huge.jpg", JPEG), ("huge.cls", b"9" * 19)],
    *[("long" * 900 + ".jpg", JPEG), ("long" * 900 + ".cls", b" " * 99 + b"5")],
    *[("last.jpg", JPEG), ("last.cls", b"3")],
]


def outcome(source, **settings):
    errors = []
    data = load(source, 5, on_error=lambda e: errors.append(str(e)) or True, threads=1, **settings)
    return [list(data), errors]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"label": "cls"},
        {"label": None},
        {"image": "png;jpg"},
        {"max_member_bytes": len(JPEG)},
        {"decoded_cache_size": "1 MB", "steps_per_epoch": 6},
        {"resample": True, "samples_per_shard": 7, "steps_per_epoch": 3},
    ],
    ids=str,
)
def test_odd_samples_come_out_as_from_their_records(monkeypatch, tmp_path, settings):
    path = write(tmp_path / "odd.tar", tar(ODD))
    found = outcome(path, **settings)
    monkeypatch.setattr(Members, "role", lambda self, name: 0)  # So no sample is plain.
    assert_same(found, outcome(path, **settings))


@pytest.mark.parametrize("kind", ["shards", "blend", "resampled", "folder"])
def test_plain_samples_make_no_record(monkeypatch, tmp_path, kind):
    paths = [photo_shard(tmp_path / f"{n}.tar", range(9 * n, 9 * n + 9)) for n in range(2)]
    source = {
        "blend": gpuaug.Blend(paths),
        "folder": gpuaug.ImageFolder(tree(tmp_path / "tree", ["x/a.jpg", "y/b.png"])),
    }.get(kind, paths)
    settings = {"resample": True, "steps_per_epoch": 4} if kind == "resampled" else {}
    data = load(source, 6, shuffle=True, **settings)
    monkeypatch.setattr(LabelReader, "read", lambda *args: sys.exit("a record was asked"))
    for batch in data:
        labels = [0, 1] if kind == "folder" else map(int, batch.sample_keys)
        assert sorted(batch.labels.tolist()) == sorted(labels)
