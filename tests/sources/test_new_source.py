"""A source in one new file works with all the rest, which knows nothing of it."""

import pickle
import zipfile

import pytest

import gpuaug
from tests.support.references import assert_same
from tests.support.shards import TRAIN, encode, keys, load, numbered, picture, samples
from tests.toys.zip_source import ZipImages

KEYS = [f"{folder}/{n}.jpg" for folder in ("cat", "dog") for n in range(5)]
LABELS = [0] * 5 + [1] * 5
PHOTOS = [encode(picture(n)) for n in range(10)]


def zipped(path, photos=PHOTOS):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("README.txt", "Cats and dogs.")
        for key, photo in zip(KEYS, photos, strict=True):
            archive.writestr(key, photo)
    return path


@pytest.fixture
def path(tmp_path):
    return zipped(tmp_path / "pets.zip")


def test_it_gives_the_batches_of_the_same_photos_in_memory(path):
    expected = list(load(gpuaug.InMemory(PHOTOS, LABELS, keys=KEYS), **TRAIN))
    assert_same(list(load(ZipImages(path), threads=3, **TRAIN)), expected)


def test_it_resumes_and_pickles(path):
    expected = list(load(ZipImages(path), **TRAIN))
    data = load(ZipImages(path), **TRAIN)
    first = next(iter(data))
    resumed = pickle.loads(pickle.dumps(load(ZipImages(path), **TRAIN)))
    resumed.load_state_dict(data.state_dict())
    assert_same([first, *resumed], expected)


def test_a_state_from_other_data_is_refused(path, tmp_path):
    other = load(ZipImages(zipped(tmp_path / "other.zip", PHOTOS[::-1])))
    with pytest.raises(gpuaug.SettingsError, match="other data"):
        other.load_state_dict(load(ZipImages(path)).state_dict())


def test_a_bad_sample_is_named_or_skipped(path):
    path.write_bytes(path.read_bytes().replace(PHOTOS[6], PHOTOS[6][::-1]))
    with pytest.raises(gpuaug.DataError, match=r"pets.zip: sample 'dog/1.jpg' cannot be unzipped"):
        list(load(ZipImages(path)))
    kept = [key for key, _ in samples(ZipImages(path), on_error="skip")]
    assert kept == KEYS[:6] + KEYS[7:]


def test_it_is_a_part_of_a_blend(path, small):
    blend = gpuaug.Blend([gpuaug.Part(ZipImages(path), subset=(3, 7)), small])
    assert samples(blend) == list(zip(KEYS, LABELS, strict=True))[3:7] + numbered(range(23))
    weighted = gpuaug.Blend([gpuaug.Part(ZipImages(path), weight=3), gpuaug.Part(small, weight=1)])
    assert sum(key in KEYS for key in keys(load(weighted, steps_per_epoch=5))) == 15


def test_a_subclass_may_use_ordinary_names_for_things_of_its_own(path):
    class Mine(ZipImages):
        entries = shard_paths = fetch = stamp = ("a", "b")

        def close(self):
            raise AssertionError("It is the user's to call.")

    expected = list(load(ZipImages(path), **TRAIN))
    assert_same(list(load(Mine(path), **TRAIN)), expected)
    bucketed = load(gpuaug.Bucketed(Mine(path), [(8, 8)]), transform=gpuaug.CropToBucket())
    assert sorted(keys(bucketed)) == KEYS
