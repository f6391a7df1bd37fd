import os
import pickle

import pytest
import torch
import torchvision
from torchvision.transforms.functional import to_tensor

import gpuaug
from tests.support.shards import encode, keys, load, picture, samples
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


def test_an_empty_class_keeps_its_number(tmp_path):
    (tree(tmp_path, ["a/1.jpg", "c/1.jpg"]) / "b").mkdir()
    theirs = torchvision.datasets.ImageFolder(tmp_path, allow_empty=True)
    assert samples(gpuaug.ImageFolder(tmp_path)) == listed(theirs)


def test_litter_and_notes_are_no_samples_and_no_classes(tmp_path, caplog):
    litter = ["a/._1.jpg", "a/Thumbs.db", ".DS_Store", "a/.ipynb_checkpoints/1.jpg"]
    tree(tmp_path, ["a/1.jpg", "c/1.jpg", *litter, "__MACOSX/a/._1.jpg", ".cache/1.jpg"])
    (tmp_path / "b").mkdir()
    for name in "README.md", "a/1.xml", "a/LICENSE", "b/.gitkeep", "b/README":
        (tmp_path / name).write_text("A note")
    (tmp_path / "a" / "up").symlink_to("..")
    (tmp_path / "c" / "again").symlink_to(".")
    assert samples(gpuaug.ImageFolder(tmp_path)) == [("a/1.jpg", 0), ("c/1.jpg", 2)]
    assert not caplog.messages


def test_classes_fix_the_numbers(tmp_path):
    tree(tmp_path, ["ant/1.jpg", "cat/1.jpg"])
    source = gpuaug.ImageFolder(tmp_path, classes=["cat", "bee", "ant"])
    assert source.class_to_idx == {"cat": 0, "bee": 1, "ant": 2}
    expected = [("cat/1.jpg", 0), ("ant/1.jpg", 2)]
    assert samples(pickle.loads(pickle.dumps(source))) == expected
    assert [source[n][1] for n in range(2)] == [0, 2]
    with pytest.raises(gpuaug.SettingsError, match="'ant', which is not among the classes"):
        gpuaug.ImageFolder(tmp_path, classes=["cat"])


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "val"),
        ("Training", "Validation"),
        ("seg_train", "seg_test"),
        ("train", "val_small"),
        ("birds/train", "birds/holdout"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train2017/images", "val2017/images"),
    ],
)
def test_a_split_that_lacks_a_class_needs_those_of_training(tmp_path, train, val):
    classes = gpuaug.ImageFolder(tree(tmp_path / train, ["a/1.jpg", "b/1.jpg", "c/1.jpg"])).classes
    tree(tmp_path / val, ["a/1.jpg", "c/1.jpg"])
    assert gpuaug.ImageFolder(tmp_path / train).classes == classes
    with pytest.raises(gpuaug.SettingsError, match=r"class 1 is 'b' .* 'c' .*classes="):
        gpuaug.ImageFolder(tmp_path / val)
    assert samples(gpuaug.ImageFolder(tmp_path / val, classes=classes))[1] == ("c/1.jpg", 2)
    (tmp_path / val / "b").mkdir()
    assert gpuaug.ImageFolder(tmp_path / val).classes == classes


def test_another_datasets_training_folder_is_not_compared(tmp_path):
    tree(tmp_path, ["cifar_train/bird/1.jpg", "cifar_train/cat/1.jpg", "pets_test/cat/1.jpg"])
    assert gpuaug.ImageFolder(tmp_path / "pets_test").classes == ["cat"]
    tree(
        tmp_path / "all", ["train/ant/1.jpg", "train/cat/1.jpg", "pets/cat/1.jpg", "pets/dog/1.jpg"]
    )
    assert gpuaug.ImageFolder(tmp_path / "all/pets").classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("folders", "complaint"),
    [
        (["train/a", "val/a"], "are splits"),
        (["Train", "Test"], "are splits"),
        (["train_a", "train_b", "test_a"], "are splits"),
        (["train/a", "train/b"], "are splits"),
        (["train/a", "train/b", "holdout/a", "holdout/b"], "are splits"),
        (["a/train", "a/test", "b/train"], "a holds the splits test, train"),
        (["cat", "Cat"], "differ only in case"),
        (["cat", "\ufeffcat"], "differ only in case"),
        (["images/a", "images/b"], "would be one class.*name .*images"),
        (["a", "."], "outside the class folders"),
    ],
)
def test_trees_that_would_give_wrong_labels_are_refused(tmp_path, folders, complaint):
    tree(tmp_path, [f"{folder}/1.jpg" for folder in folders])
    with pytest.raises(gpuaug.SettingsError, match=complaint):
        len(gpuaug.ImageFolder(tmp_path))


@pytest.mark.parametrize(
    "folders",
    [
        ["train"],
        ["bus", "train"],
        ["bus/images", "train/images"],
        ["invalid", "valid"],
        ["ant", "bee", "bullet_train", "cat", "test_tube"],
        ["ant/2020", "ant/2021", "bee/2020", "bee/2021"],
    ],
)
def test_classes_may_be_named_like_splits(tmp_path, folders):
    tree(tmp_path, [f"{folder}/1.jpg" for folder in folders])
    assert samples(gpuaug.ImageFolder(tmp_path)) == listed(
        torchvision.datasets.ImageFolder(tmp_path)
    )


@pytest.mark.parametrize("names", [["train", "test"], ["cat", "Cat"]])
def test_listed_classes_may_have_any_names(tmp_path, names):
    paths = [f"{name}/1.jpg" for name in names]
    source = gpuaug.ImageFolder(tree(tmp_path, paths), classes=names)
    assert samples(source) == [(paths[0], 0), (paths[1], 1)]


def test_no_classes_give_the_whole_tree_without_labels(tmp_path):
    names = ["1.jpg", "2020/1.jpg", "2020/may/1.jpg"]
    source = gpuaug.ImageFolder(tree(tmp_path, [*names, ".cache/1.jpg"]), classes=[])
    assert samples(source) == [(name, -100) for name in names]


def test_a_folder_of_other_files_is_no_class(tmp_path):
    (tree(tmp_path, ["1.jpg"]) / "annotations").mkdir()
    (tmp_path / "annotations/1.xml").write_text("<a/>")
    assert samples(gpuaug.ImageFolder(tmp_path)) == [("1.jpg", -100)]
    (tree(tmp_path, ["bee/1.jpg"]) / "1.jpg").unlink()
    with pytest.raises(gpuaug.SettingsError, match=r"'annotations' has no images.*classes="):
        len(gpuaug.ImageFolder(tmp_path))
    assert samples(gpuaug.ImageFolder(tmp_path, classes=["bee"])) == [("bee/1.jpg", 0)]


@pytest.mark.parametrize("name", ["a/0001", "a/2.jpg_large", "a/2.jpg?size=9"])
def test_an_image_is_not_left_out_for_its_name(tmp_path, name):
    with pytest.raises(gpuaug.SettingsError, match="is an image, but would be left out"):
        len(gpuaug.ImageFolder(tree(tmp_path, ["a/1.jpg", name])))


@pytest.mark.parametrize("format", ["BMP", "TIFF"])
def test_nor_is_one_of_another_format_unless_it_is_a_samples_original(tmp_path, format):
    tree(tmp_path, ["a/1.jpg"])
    (tmp_path / "a/1.raw").write_bytes(encode(picture(0, 8, 8), format))
    assert len(gpuaug.ImageFolder(tmp_path)) == 1
    (tmp_path / "a/1.raw").rename(tmp_path / "a/2.raw")
    with pytest.raises(gpuaug.SettingsError, match="is an image, but would be left out"):
        len(gpuaug.ImageFolder(tmp_path))


@pytest.mark.parametrize(
    ("name", "start"), [("2.dcm", bytes(128) + b"DICM"), ("2.exr", b"v/1\x01")]
)
def test_nor_is_one_that_cannot_be_decoded(tmp_path, name, start):
    (tree(tmp_path, ["a/1.jpg"]) / "a" / name).write_bytes(start + bytes(200))
    with pytest.raises(gpuaug.SettingsError, match="is an image, but would be left out"):
        len(gpuaug.ImageFolder(tmp_path))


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


def test_a_file_that_is_too_large_or_endless_is_a_bad_sample(tmp_path):
    source = gpuaug.ImageFolder(tree(tmp_path / "root", ["a/1.jpg"]))
    with pytest.raises(gpuaug.DataError, match=r"over the limit of 100\. Raise max_member_bytes"):
        samples(source, max_member_bytes=100)
    assert samples(source) == [("a/1.jpg", 0)]
    (tmp_path / "root" / "a" / "2.jpg").symlink_to(os.devnull)
    with pytest.raises(gpuaug.DataError, match="is not a regular file"):
        samples(gpuaug.ImageFolder(tmp_path / "root"))
