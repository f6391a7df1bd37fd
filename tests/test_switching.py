"""The snippets of docs/switching.md run, and each loader that they build gives a batch."""

import re
from pathlib import Path

import pytest
import torch

from tests.support.paths import ROOT
from tests.support.shards import picture

PAGE = ROOT / "docs" / "switching.md"


def images_of(batch):
    while not isinstance(batch, torch.Tensor):
        batch = batch["data"] if isinstance(batch, dict) else batch[0]
    return batch


def snippets():
    """The page's code before its last section, which is DALI's, and in that section."""
    before, dali = PAGE.read_text().split("\n## From DALI\n")
    return [re.findall(r"```python\n(.*?)```", text, re.DOTALL) for text in (before, dali)]


def count_loaders(code, names):
    """Run the snippets in turn, and check a batch of each loader that they build."""
    loaders = 0
    for snippet in code:
        exec(snippet, names)
        if (loader := names.pop("loader", None)) is not None:
            images = images_of(next(iter(loader)))
            assert images.shape == (64, 3, 224, 224), snippet
            assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7, snippet
            loaders += 1
    return loaders


@pytest.fixture(autouse=True)
def _image_folder(tmp_path, monkeypatch):
    pytest.importorskip("webdataset")  # The page writes its shards with it.
    monkeypatch.chdir(tmp_path)
    for number in range(64):
        Path(f"train/{number % 2}").mkdir(parents=True, exist_ok=True)
        picture(number).save(f"train/{number % 2}/{number}.JPEG")


def test_the_loaders_that_need_no_dali_give_normalized_images():
    before, (_, replacement, _) = snippets()
    assert count_loaders([*before, replacement], {}) == 5


def test_dalis_loaders_give_normalized_images():
    pytest.importorskip("nvidia.dali")
    (before, dali), names = snippets(), {}
    for snippet in before:
        exec(snippet, names)
    del names["loader"]
    assert count_loaders(dali, names) == 3
