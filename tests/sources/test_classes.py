"""The class names that a feed's source tells."""

import json
from types import SimpleNamespace

import pytest
import torch

import gpuaug
from gpuaug.cli import main
from tests.support.blends import text_shards, texts
from tests.support.trees import tree

NAMES = ["cat", "dog"]


class Items(torch.utils.data.Dataset):
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __len__(self):
        return 2


def classes(source, **settings):
    return texts(source, **settings)._feed.source.classes


def shards(folder, name, content):
    path = text_shards(folder, name, 2)
    (path / "classes.json").write_text(content)
    return path


def test_they_are_known_through_every_wrapper(tmp_path):
    folder = gpuaug.ImageFolder(tree(tmp_path / "photos", ["cat/1.jpg", "dog/2.jpg"]))
    named = shards(tmp_path, "a", json.dumps(NAMES))
    sources = [
        folder,
        gpuaug.Files(["dog/2.jpg", "cat/1.jpg"], ["dog", "cat"], root=tmp_path / "photos"),
        named,
        Items(classes=NAMES),
        Items(features={"image": None, "label": SimpleNamespace(names=NAMES)}),
        torch.utils.data.Subset(folder, [0]),
        torch.utils.data.Subset(torch.utils.data.ConcatDataset([folder, folder]), [0]),
    ]
    for source in [*sources, gpuaug.Blend(sources)]:
        wrapped = gpuaug.Repeated(gpuaug.Weighted(gpuaug.Subset(source, [0]), [1]))
        assert classes(source) == classes(wrapped) == NAMES, source
    assert classes(named, resample=True) == NAMES
    assert gpuaug.Repeated(gpuaug.Subset(folder, [0])).classes == NAMES


@pytest.mark.parametrize("content", ["[]", '{"0": "cat"}', "[0, 1]", "[", '["dog", "cat"]'])
def test_shards_with_other_or_no_names_make_them_unknown(tmp_path, content):
    both = [shards(tmp_path, "a", json.dumps(NAMES)), shards(tmp_path, "b", content)]
    assert classes(both) is None
    assert classes(gpuaug.Blend(both)) is None


def test_sources_without_names_have_none(tmp_path):
    loose = gpuaug.ImageFolder(tree(tmp_path / "photos", ["1.jpg"]))
    for source in loose, text_shards(tmp_path, "a", 2), Items(), gpuaug.InMemory([b"1"], [0]):
        assert classes(source) is None
        assert gpuaug.Repeated(source).classes is None


def test_a_packed_split_keeps_them(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuaug.cli.pack.output.write_manifest", lambda folder: None)
    photos = tree(tmp_path / "photos", ["cat/1.jpg", "dog/2.jpg"])
    out = tmp_path / "out"
    assert main(["pack", str(photos), str(out), "--split", "train=0.5,val=0.5"]) == 0
    assert classes(out / "val") == classes(gpuaug.open_source(out)) == NAMES
