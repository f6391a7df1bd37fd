"""torch's Subset, random_split and ConcatDataset of gpuaug's sources."""

import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset, random_split

import gpuaug
from tests.support.shards import encode, keys, load, picture, samples
from tests.support.trees import tree

NAMES = [f"{n // 2}/{n}.jpg" for n in range(6)]


@pytest.fixture
def folder(tmp_path):
    return gpuaug.ImageFolder(tree(tmp_path / "root", NAMES))


@pytest.fixture(params=["folder", "memory", "lmdb"])
def source(request, folder, tmp_path):
    pairs = [(encode(picture(n)), n // 2) for n in range(6)]
    if request.param == "lmdb":
        pytest.importorskip("lmdb")
        return gpuaug.Lmdb.write(tmp_path / "a.mdb", pairs)
    return folder if request.param == "folder" else gpuaug.InMemory(*zip(*pairs, strict=True))


def test_a_split_has_the_keys_labels_and_pixels_of_the_whole(source):
    (whole,) = load(source, 6)
    for part in random_split(source, [4, 2], torch.Generator().manual_seed(1)):
        (batch,) = pickle.loads(pickle.dumps(load(part, 6)))
        assert batch.sample_keys == [whole.sample_keys[n] for n in part.indices]
        assert batch.labels.tolist() == [n // 2 for n in part.indices]
        assert torch.equal(batch.images, whole.images[part.indices])


def test_other_wrappers_get_items(source):
    (whole,) = load(source, 6)
    (batch,) = load(ConcatDataset([Subset(source, [-1]), source]), 7)
    assert batch.labels.tolist() == [2, 0, 0, 1, 1, 2, 2]
    assert torch.equal(batch.images[1:], whole.images)


def test_an_item_in_memory_keeps_its_orientation():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = Image.open(io.BytesIO(encode(picture(0), "PNG", exif=exif)))
    upright = np.rot90(np.asarray(picture(0)), -1).copy()
    (batch,) = load(ConcatDataset([gpuaug.InMemory([photo, upright])]), 2, transform=[])
    assert torch.equal(batch.images[0], batch.images[1])


def test_subsets_nest_and_blend_and_are_read_in_bulk(folder, monkeypatch):
    nested = Subset(Subset(folder, torch.tensor([5, 0, -3])), np.array([2, 0]))
    assert sorted(keys(load(gpuaug.Blend([nested, Subset(folder, range(1))])))) == [
        NAMES[n] for n in (0, 3, 5)
    ]
    monkeypatch.delattr("gpuaug.samples.label_reader.LabelReader.read")
    assert samples(nested) == [(NAMES[3], 1), (NAMES[5], 2)]


def test_a_state_is_refused_for_another_split(folder):
    state = load(Subset(folder, [0, 1, 2])).state_dict()
    load(Subset(folder, [0, 1, 2])).load_state_dict(state)
    with pytest.raises(gpuaug.Error, match="state"):
        load(Subset(folder, [0, 1, 3])).load_state_dict(state)


@pytest.mark.parametrize(
    ("indices", "complaint"),
    [([6], "index 6, but .* 6 samples"), ([True] * 6, "For a mask"), ([], "no samples")],
)
def test_wrong_indices_are_named(folder, indices, complaint):
    with pytest.raises(gpuaug.Error, match=complaint):
        samples(Subset(folder, indices))


def test_a_bad_file_is_named_by_its_path(folder, tmp_path):
    (tmp_path / "root" / NAMES[4]).write_bytes(b"")
    with pytest.raises(gpuaug.DataError, match=NAMES[4]):
        samples(Subset(folder, [1, 4]))


def test_a_subclass_keeps_its_own_items(folder):
    class Relabelled(gpuaug.ImageFolder):
        def __getitem__(self, number):
            data, label = super().__getitem__(number)
            return data, label + 10

    assert samples(Subset(Relabelled(str(folder)), [5])) == [("0", 12)]
