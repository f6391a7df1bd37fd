"""The snippets of docs/start/switching.md run, and each loader that they build gives a batch."""

import inspect
import re
from types import SimpleNamespace

import pytest
import torch

import gpuaug
from gpuaug.cli import main
from tests.support import manual
from tests.support.paths import ROOT
from tests.support.shards import picture
from tests.support.trees import tree

PAGE = ROOT / "docs" / "start" / "switching.md"


def images_of(batch):
    while not isinstance(batch, torch.Tensor):
        batch = batch["data"] if isinstance(batch, dict) else batch[0]
    return batch


@pytest.fixture(autouse=True)
def _image_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.write_image_folder()


def count_loaders(chosen):
    """Run the chosen snippets in turn, and check a batch of each loader that they build."""
    assert main(["pack", "imagenet/train", "train-shards"]) == 0
    # The published scripts' lines need those scripts around them.
    text = re.sub(r"## Published scripts\n.*?(?=\n## From )", "", PAGE.read_text(), flags=re.DOTALL)
    names = {}
    blocks = list(filter(chosen, manual.blocks(text)))
    for block in blocks:
        manual.run(block, names)
        images = images_of(next(iter(names.pop("loader"))))
        assert images.shape == (64, 3, 224, 224), block.code
        assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7, block.code
    return len(blocks)


def test_the_loaders_that_need_no_dali_give_normalized_images():
    assert count_loaders(lambda block: "pipeline_def" not in block.code) == 3


@pytest.mark.slow
def test_dalis_loaders_give_normalized_images():
    pytest.importorskip("nvidia.dali")
    assert count_loaders(lambda block: True) == 5


def test_seed_changes_the_batches_and_torchs_seed_does_not():
    def first_images(torch_seed, seed):
        folder = gpuaug.ImageFolder("imagenet/train")
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(torch_seed)
            data = gpuaug.Dataset(folder, 8, transform=gpuaug.RandomResizedCrop(16), seed=seed)
            return next(iter(data)).images

    images = first_images(torch_seed=0, seed=0)
    assert torch.equal(images, first_images(torch_seed=1, seed=0))
    assert not torch.equal(images, first_images(torch_seed=0, seed=1))


@pytest.mark.slow
@pytest.mark.parametrize("class_map", [None, {"10": 0, "1": 1}])
def test_the_loader_for_timm_has_timms_labels(tmp_path, class_map):
    timm = pytest.importorskip("timm")
    names = {"gpuaug": gpuaug, "timm": timm, "inspect": inspect, "device": "cpu"}
    names["args"] = SimpleNamespace(seed=0)
    for block in manual.blocks(PAGE.read_text()):
        if block.code.startswith(("shared =", "def create_loader")):
            manual.run(block, names)
    root = tree(tmp_path / "photos", ["1/a.jpg", "2/a.jpg", "10/a.jpg"])
    theirs = timm.data.create_dataset("", str(root), class_map=class_map)
    ((_, labels),) = names["create_loader"](theirs, 3, False, input_size=(3, 16, 16))
    assert labels.tolist() == ([1, 0] if class_map else [0, 1, 2])


def test_segmentation_validates_at_each_images_own_shape(tmp_path):
    voc = SimpleNamespace(images=["wide.jpg", "tall.jpg"], masks=["wide.png", "tall.png"])
    for name, size in ("wide", (60, 40)), ("tall", (40, 50)):
        picture(0).resize(size).save(f"{name}.jpg")
        picture(0).resize(size).quantize(5).save(f"{name}.png")
    names = {"gpuaug": gpuaug, "device": "cpu", "dataset": voc, "dataset_test": voc}
    names["args"] = SimpleNamespace(batch_size=2)
    (block,) = (own for own in manual.blocks(PAGE.read_text()) if own.code.startswith("def loader"))
    manual.run(block, names)
    shapes = [(images.shape[2:], maps.shape[1:]) for images, maps in names["data_loader_test"]]
    assert shapes == [((520, 780),) * 2, ((650, 520),) * 2]
