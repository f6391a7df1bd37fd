"""A dataset of Hugging Face's as a source, against the list of its own items."""

import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile

import gpuaug
from tests.support.hugging_face import import_or_skip

pytestmark = pytest.mark.slow


@pytest.fixture
def datasets():
    return import_or_skip("datasets")


def encoded(number, mode="RGB", form="JPEG", orientation=1):
    pixels = np.random.default_rng(number).integers(0, 256, (96, 128, 3), np.uint8)
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    Image.fromarray(pixels).convert(mode).save(file, form, exif=exif)
    return file.getvalue()


def stored(datasets, folder, photos, **options):
    """Each third photo is a file, and the others are in the table."""
    values = [{"bytes": photo, "path": None} for photo in photos]
    for number in range(0, len(photos), 3):
        file = folder / f"{number}.jpg"
        file.write_bytes(photos[number])
        values[number] = {"bytes": None, "path": str(file)}
    features = datasets.Features(img=datasets.Image(**options), label=datasets.Value("int64"))
    rows = datasets.Dataset.from_dict({"img": values, "label": range(len(photos))}, features)
    return rows.flatten_indices(cache_file_name=str(folder / "rows.arrow"))


def loader(source, **options):
    options = {"transform": gpuaug.RandomCrop(16), "seed": 0, "device": "cpu"} | options
    return gpuaug.Dataset(source, 16, **options)


def check_same(data, other):
    (ours,), (theirs,) = data, other
    assert ours.labels.tolist() == theirs.labels.tolist()
    assert torch.equal(ours.images, theirs.images)
    return ours, theirs


@pytest.mark.parametrize("mode", [None, "L"])
def test_it_gives_the_datasets_own_images(datasets, tmp_path, monkeypatch, mode):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    photos = [encoded(0), encoded(1), encoded(2, "L"), encoded(3, "CMYK"), encoded(4, form="PNG")]
    photos += [encoded(5, orientation=6), encoded(6)[:4000]]
    rows = stored(datasets, tmp_path, photos, mode=mode).shuffle(seed=0)
    options = {"fields": "img", "exif": False}
    data = pickle.loads(pickle.dumps(loader(rows, **options)))
    ours, theirs = check_same(data, loader(list(rows), **options))
    for own, their in zip(ours.fields["img"], theirs.fields["img"], strict=True):
        assert (own.mode, own.tobytes()) == (their.mode, their.tobytes())
    assert rows.features["img"].decode


@pytest.mark.parametrize("decode", [True, False])
def test_jpegs_get_seek_indexes_that_splits_share(datasets, tmp_path, decode):
    rows = stored(datasets, tmp_path, [encoded(n) for n in range(6)], decode=decode)
    sizes = []
    for part in rows, rows.select([5, 1, 3]), rows.shuffle(seed=0):
        check_same(loader(part, cache_dir=tmp_path / "cache"), loader(list(part)))
        (file,) = (tmp_path / "cache" / "seek").iterdir()
        sizes.append(file.stat().st_size)
    assert any(file.read_bytes()[-100:])
    assert sizes == [6 * 16 + 1 + sum(len(encoded(n)) // 24 for n in range(6))] * 3


def test_its_transform_is_applied(datasets, tmp_path):
    def mirrored(batch):
        return batch | {"img": [image.transpose(0) for image in batch["img"]]}

    rows = stored(datasets, tmp_path, [encoded(0), encoded(1)]).with_transform(mirrored)
    check_same(loader(rows), loader(list(rows)))


def test_bad_images_can_be_skipped(datasets, tmp_path):
    photos = [encoded(0), b"\xff\xd8\xff\xd9", encoded(2)[:4000], encoded(3), encoded(4)]
    rows = stored(datasets, tmp_path, photos)
    (tmp_path / "3.jpg").unlink()
    (batch,) = loader(rows, shuffle=False, on_error="skip")
    assert batch.valid.tolist() == [True, False, False, False, True]
