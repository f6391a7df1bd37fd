"""Files that describe a set are left out of a shard of images, and samples never are."""

import json
import shutil

import pytest

import gpuaug
from gpuaug.cli import main
from gpuaug.sources.shards import index
from tests.support.blends import texts
from tests.support.paths import FIXTURES
from tests.support.shards import encode, keys, picture, samples, tar, write

JPEG = encode(picture(0, 16, 16))
PHOTOS = [f"{n:04d}.jpg" for n in range(8)]
# The release that made the fixtures left out all that is not a .jpg.
RELEASED = {
    "described.tar": [*PHOTOS, "README.md", "labels.csv"],
    "many.tar": [*PHOTOS, *(f"{name}.csv" for name in ("train", "val", "test", "a", "b", "c"))],
    "mixed.tar": [*PHOTOS, "0008.img", "0009.img"],
    "bare.tar": [*PHOTOS, "0008", "0009"],
}


def shard(path, names, content=b"x"):
    return write(path, tar((name, content) for name in names))


def stems(names):
    return [name.partition(".")[0] for name in names]


@pytest.mark.parametrize(
    "others",
    [
        ["README", "LICENSE.MIT", "__meta__.pkl", ".gitattributes", "SHA256SUMS"],
        ["train.csv", "val.csv", "test.csv", "classes.txt", "thanks.txt", "make.py"],
        ["instances_train2017.json", "instances_val2017.json", "labels_v2.csv", "mean.npy"],
        ["cifar10.csv", "setid.mat", "paper.docx", "labels.zip", "class_names.pkl"],
        [f"{n}/meta.json" for n in range(8)],
    ],
    ids=lambda names: names[0],
)
def test_files_that_describe_the_set_are_left_out_quietly(tmp_path, caplog, others):
    assert keys(texts(shard(tmp_path / "a.tar", PHOTOS + others), shuffle=False)) == stems(PHOTOS)
    assert not caplog.messages


@pytest.mark.parametrize(
    "others",
    [
        ["0008.img"],
        ["cat.wav"],
        ["possum.bin", "train.bin", "maple.npy", "station.npy"],
        ["0008.csv", "0009.csv"],
        ["train.mp4", "notice.mp4"],
        ["0008.txt"],
        ["3fa9c1.json"],
        ["caption_1.txt", "caption_2.txt"],
        [f"{word}.txt" for word in ("ant", "bee", "cow", "dog", "eel")],
    ],
    ids=lambda names: names[0],
)
def test_any_other_key_is_a_sample(tmp_path, others):
    path = shard(tmp_path / "a.tar", PHOTOS + others)
    assert keys(texts(path, shuffle=False)) == stems(PHOTOS + others)


def test_such_a_sample_is_delivered_or_reported(tmp_path):
    path = shard(tmp_path / "a.tar", RELEASED["mixed.tar"], JPEG)
    assert len(samples(path, image="jpg;img")) == 10
    with pytest.raises(gpuaug.DataError, match=r"'0008' has no image, only \.img.* image="):
        samples(path)


def test_a_text_that_is_named_like_paperwork_is_a_sample(tmp_path):
    names = ["README.txt", "cat.txt", "cat.json", "license.txt", "license.json"]
    assert keys(texts(shard(tmp_path / "a.tar", names), shuffle=False)) == ["cat", "license"]


def test_numbered_files_without_an_extension_are_damage(tmp_path):
    path = shard(tmp_path / "a.tar", RELEASED["bare.tar"])
    with pytest.raises(gpuaug.DataError, match="2 files without an extension, such as '0008'"):
        keys(texts(path))
    assert len(keys(texts(path, on_error="skip"))) == 8


@pytest.fixture
def released(tmp_path):
    """The shards, and what the release stored for each: a manifest, an index and a state."""
    for name, members in RELEASED.items():
        shard(tmp_path / name, members)
    shutil.unpack_archive(FIXTURES / "strays-b937198.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["described", "many"])
@pytest.mark.parametrize("suffix", [".tar", ".gpuaug"])
def test_what_a_release_stored_still_resumes(released, name, suffix):
    saved = json.loads((released / f"{name}.json").read_text())
    data = texts(released / (name + suffix), 2, shuffle=False)
    data.load_state_dict(saved["state"])
    assert keys(data) == saved["rest"] == stems(PHOTOS[2:])


def test_a_released_index_is_kept_unless_it_may_lack_samples(released):
    kept = [name for name in stems(RELEASED) if index.load(released / f"{name}.index")]
    assert kept == ["described"]
    keys(texts(released / "many.tar", cache_dir=released / "cache"))
    (renewed,) = released.glob("cache/indexes/*.index")
    assert index.load(renewed).summary.ignored_count == 6


@pytest.mark.parametrize(("name", "count"), [("mixed", 10), ("bare", 8)])
def test_a_released_manifest_that_lacks_samples_is_refused(released, name, count):
    manifest = released / f"{name}.gpuaug"
    with pytest.raises(gpuaug.Error, match="Run gpuaug index again"):
        keys(texts(manifest, on_error="skip"))
    assert main(["index", str(released / f"{name}.tar"), "--on-error", "skip"]) == 0
    assert len(keys(texts(manifest, on_error="skip"))) == count
