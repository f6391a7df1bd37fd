"""Labels under any name and in any shape, and the refusal of those that were missed."""

import io
import json

import numpy as np
import pytest
import torch

import gpuaug
from tests.support.shards import encode, load, picture, samples, tar, write

JPEG = encode(picture(0))
PIXELS = np.zeros((8, 8, 3), np.uint8)
LABELS = [3, 1, 4, 1, 5]


def labels(source, **settings):
    return [label for _, label in samples(source, **settings)]


def items(column, **others):
    return [{"image": PIXELS, column: label, **others} for label in LABELS]


def shard(folder, extension, save=lambda label: b"%d" % label):
    pairs = [[(f"{n}.jpg", JPEG), (f"{n}.{extension}", save(k))] for n, k in enumerate(LABELS)]
    return write(folder / "a.tar", tar([member for pair in pairs for member in pair]))


def npy(value):
    np.save(file := io.BytesIO(), value)
    return file.getvalue()


@pytest.mark.parametrize("column", ["labels", "fine_label", "Label", "classId", "y"])
def test_a_likely_column_is_refused_with_remedies_that_work(column):
    data = load(items(column), 2, threads=3, on_error="skip")
    for _ in range(2):
        with pytest.raises(gpuaug.SettingsError, match=f'label="{column}"'):
            list(data)
    assert labels(items(column), label=column) == LABELS
    assert labels(items(column), label=None) == [-100] * 5


@pytest.mark.parametrize("settings", [{}, {"image": False}], ids=["in bulk", "by record"])
@pytest.mark.parametrize(
    ("extension", "save", "remedy"),
    [
        ("label", lambda n: b"%d\n" % n, "label"),
        ("class.txt", lambda n: b" %d.0" % n, "class.txt"),
        ("labels.npy", lambda n: npy([n]), "labels.npy"),
        ("json", lambda n: json.dumps({"width": 9, "label": n}).encode(), "json:label"),
    ],
)
def test_so_is_a_likely_member(tmp_path, extension, save, remedy, settings):
    path = shard(tmp_path, extension, save)
    settings = settings and settings | {"transform": None}
    with pytest.raises(gpuaug.SettingsError, match=f'pass label="{remedy}".'):
        labels(path, **settings)
    assert labels(path, label=remedy, **settings) == LABELS


def test_nothing_is_refused_where_no_label_was_missed(tmp_path):
    assert labels(items("label", coarse_label=0)) == LABELS
    assert labels(items("labels"), fields="labels") == [-100] * 5
    assert labels(items("target_url", classifier=1)) == [-100] * 5
    assert labels(shard(tmp_path, "json", lambda n: b"{")) == [-100] * 5
    assert labels([{"labels": [1, 2]}], image=False, transform=None) == [-100]
    path = shard(tmp_path, "json", lambda n: b'{"label": %d}' % n)
    assert labels(path, fields="json") == [-100] * 5
    assert labels(path, targets={"json:label": gpuaug.Values()}) == [-100] * 5
    assert labels(path, collate=len) == [-100] * 5


def test_a_named_label_is_required_and_read_in_bulk(tmp_path, monkeypatch):
    path = shard(tmp_path, "id")
    with pytest.raises(gpuaug.DataError, match=r"no \.idx member, only \.jpg, \.id\. Correct lab"):
        labels(path, label="idx")
    monkeypatch.delattr("gpuaug.samples.label_reader.LabelReader.read")
    assert labels(path, label="id") == LABELS


@pytest.mark.parametrize("form", [np.array, torch.tensor, list])
def test_labels_of_shape_n_by_1(form):
    column = form([[label] for label in LABELS])
    assert labels(gpuaug.InMemory([PIXELS] * 5, column)) == LABELS
    assert labels([(PIXELS, row) for row in column]) == LABELS
    with pytest.raises(gpuaug.DataError, match=r"label \[0, 1\]"):
        labels(gpuaug.InMemory([PIXELS], form([[0, 1]])))


@pytest.mark.parametrize(
    "label",
    [b"1" * 2_000_000, "-" + "9" * 1_100_000, 2**63, 1e300, float("inf")],
    ids=["bytes", "text", "2**63", "float", "infinity"],
)
def test_an_absurd_label_is_a_bad_sample(label):
    source = [(PIXELS, 1), (PIXELS, label)]
    with pytest.raises(gpuaug.DataError, match="not a whole number") as caught:
        labels(source)
    assert len(str(caught.value)) < 300
    assert labels(source, on_error="skip") == [1]


def test_a_damaged_array_header_is_a_bad_sample():
    with pytest.raises(gpuaug.DataError, match=r"\.npy member that cannot be read"):
        labels([{"image": PIXELS, "npy": npy([1]).replace(b"}", b"(")}], fields="npy")


@pytest.mark.parametrize(
    ("item", "settings"),
    [
        ({"image": PIXELS}, {"fields": "txt"}),
        ({"image": PIXELS}, {"label": "fine_label"}),
        ({"image": PIXELS, "json": {}}, {"label": "json:id"}),
        ({"image": PIXELS}, {"image": "photo"}),
        ({"photo": PIXELS}, {}),
        ({"jpg": JPEG, "png": JPEG}, {}),
        ({"mp4": b""}, {}),
        ((torch.zeros(5, 8, 8), 1), {}),
        (("cat.jpg", 1), {}),
        ((PIXELS, "cat"), {}),
        ((PIXELS, 0.5), {}),
    ],
)
def test_skipping_is_not_advised_where_every_sample_would_fail(item, settings):
    with pytest.raises(gpuaug.DataError) as caught:
        labels([item], **settings)
    assert "on_error" not in str(caught.value)


@pytest.mark.parametrize("item", [(None, 1), (PIXELS, None), (PIXELS, float("nan")), (PIXELS, b"")])
def test_it_is_advised_for_a_gap_in_a_column(item):
    with pytest.raises(gpuaug.DataError, match='or pass on_error="skip"'):
        labels([(PIXELS, 1), item])


def test_and_for_one_lost_image_among_others(tmp_path):
    members = [("a.jpg", JPEG), ("a.cls", b"1"), ("b.cls", b"2"), ("c.jpg", JPEG), ("c.cls", b"3")]
    with pytest.raises(gpuaug.DataError, match=r"'b' has no image.*on_error"):
        labels(write(tmp_path / "a.tar", tar(members)))
