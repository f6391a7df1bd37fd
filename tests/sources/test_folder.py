import os
import pickle

import pytest
import torch
import torchvision
from torchvision.transforms.functional import to_tensor

import gpuaug
from tests.support.shards import keys, load, samples
from tests.support.trees import AWKWARD, tree


def listed(theirs):
    return [(os.path.relpath(path, theirs.root), label) for path, label in theirs.samples]


def test_classes_order_and_pixels_are_torchvisions(tmp_path):
    root = tree(tmp_path / "root", AWKWARD)
    outside = tree(tmp_path / "outside", ["a.jpg", "b.jpg"])
    (root / "linked").symlink_to(outside)
    (root / "ant" / "link.jpg").symlink_to(outside / "b.jpg")
    ours, theirs = gpuaug.ImageFolder(root), torchvision.datasets.ImageFolder(root, to_tensor)
    assert (ours.classes, ours.class_to_idx) == (theirs.classes, theirs.class_to_idx)
    assert len(ours) == len(AWKWARD) + 3
    assert samples(pickle.loads(pickle.dumps(ours))) == listed(theirs)
    (batch,) = load(ours, 16, transform=[])
    torch.testing.assert_close(batch.images, torch.stack([image for image, _ in theirs]))


def test_an_empty_class_keeps_its_number(tmp_path, caplog):
    (tree(tmp_path, ["a/1.jpg", "c/1.jpg"]) / "b").mkdir()
    theirs = torchvision.datasets.ImageFolder(tmp_path, allow_empty=True)
    assert samples(gpuaug.ImageFolder(tmp_path)) == listed(theirs)
    assert "without images keep their numbers: 'b'" in caplog.text


def test_litter_is_no_sample_and_no_class_and_the_rest_is_named(tmp_path, caplog):
    litter = ["a/._1.jpg", "a/Thumbs.db", ".DS_Store", "a/.ipynb_checkpoints/1.jpg"]
    named = ["__MACOSX/a/._1.jpg", ".cache/1.jpg", "a/notes.txt", "loose.jpg"]
    tree(tmp_path, ["a/1.jpg", "b/1.jpg", *litter, *named])
    (tmp_path / "a" / "up").symlink_to("..")
    (tmp_path / "b" / "again").symlink_to(".")
    assert samples(gpuaug.ImageFolder(tmp_path)) == [("a/1.jpg", 0), ("b/1.jpg", 1)]
    for name in "__MACOSX", ".cache", "a/notes.txt", "loose.jpg", "a/up", "b/again":
        assert repr(name) in caplog.text
    assert "Thumbs" not in caplog.text


def test_a_folder_without_classes_has_no_labels(tmp_path):
    source = gpuaug.ImageFolder(tree(tmp_path, ["b.jpg", "a.png"]))
    assert (source.classes, samples(source)) == ([], [("a.png", -100), ("b.jpg", -100)])


def test_a_broken_link_is_a_bad_sample(tmp_path):
    (tree(tmp_path, ["a/1.jpg", "a/3.jpg"]) / "a" / "2.jpg").symlink_to("gone")
    with pytest.raises(gpuaug.DataError, match=r"'a/2\.jpg' cannot be read \(No such file"):
        samples(gpuaug.ImageFolder(tmp_path))
    assert samples(gpuaug.ImageFolder(tmp_path), on_error="skip") == [
        ("a/1.jpg", 0),
        ("a/3.jpg", 0),
    ]


def test_a_state_follows_a_moved_tree_but_not_a_changed_one(tmp_path):
    data = load(gpuaug.ImageFolder(tree(tmp_path / "old", AWKWARD)), shuffle=True)
    batches = iter(data)
    next(batches)
    state, rest = data.state_dict(), keys(batches)
    root = (tmp_path / "old").rename(tmp_path / "new")
    moved = load(gpuaug.ImageFolder(root), shuffle=True)
    moved.load_state_dict(state)
    assert keys(moved) == rest
    (root / "0").mkdir()  # Every label changes.
    with pytest.raises(gpuaug.SettingsError, match="other data"):
        load(gpuaug.ImageFolder(root), shuffle=True).load_state_dict(state)


def test_wrong_roots_say_what_to_do(tmp_path):
    with pytest.raises(gpuaug.SettingsError, match="missing: No such file"):
        gpuaug.ImageFolder(tmp_path / "missing")
    with pytest.raises(gpuaug.Error, match="no samples"):
        len(load(gpuaug.ImageFolder(tmp_path)))
    with pytest.raises(gpuaug.SettingsError, match=r"gpuaug\.ImageFolder"):
        load(tree(tmp_path, ["a/1.jpg"]))
