"""The class names that a feed's source tells."""

import json
from types import SimpleNamespace
from typing import ClassVar

import pytest
import torch

import gpuaug
from gpuaug.cli import main
from tests.support.blends import text_shards, texts
from tests.support.shards import picture, samples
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


@pytest.mark.parametrize("content", ["[]", '{"0": "cat"}', "[0, 1]", '["cat"]'])
def test_shards_with_other_or_no_names_make_them_unknown(tmp_path, content):
    both = [shards(tmp_path, "a", json.dumps(NAMES)), shards(tmp_path, "b", content)]
    assert classes(both) is None
    assert classes(gpuaug.Blend(both)) is None


@pytest.mark.parametrize("content", [b'["cat", "dog",]', b"", '["кот"]'.encode("cp1251")])
def test_a_damaged_file_of_names_is_named(tmp_path, content):
    path = shards(tmp_path, "a", "")
    (path / "classes.json").write_bytes(content)
    with pytest.raises(gpuaug.SettingsError, match=r"classes\.json is not JSON"):
        classes(path)
    (path / "classes.json").write_text(json.dumps(NAMES), encoding="utf-8-sig")
    assert classes(path) == NAMES


def test_parts_that_give_one_number_different_names_are_refused(tmp_path):
    lists = NAMES, NAMES[::-1]
    folders = [shards(tmp_path, names[0], json.dumps(names)) for names in lists]
    joined = torch.utils.data.ConcatDataset([Items(classes=names) for names in lists])
    for source in folders, joined:
        with pytest.raises(gpuaug.SettingsError, match="class 0 is 'cat' in the first and 'dog'"):
            classes(source)


def test_minus_one_is_no_label_only_where_the_classes_have_names():
    class Rows(list):
        features: ClassVar = {"image": None, "label": SimpleNamespace(names=NAMES)}

    rows = [{"image": picture(0), "label": -1}] * 2
    for source in Rows(rows), torch.utils.data.Subset(Rows(rows), [0, 1]):
        assert samples(source) == [("0", -100), ("1", -100)]
    assert samples(rows) == [("0", -1), ("1", -1)]
    with pytest.raises(gpuaug.DataError, match="has -1 as its 'label'"):
        samples(Rows(rows), label="label")
    with pytest.raises(gpuaug.DataError, match="sample '1' has no label, though other"):
        samples(Rows([{"image": picture(0), "label": 1}, *rows]))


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
