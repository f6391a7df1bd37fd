"""The snippets of docs/switching.md run, and each loader that they build gives a batch."""

import re
from pathlib import Path

import pytest
import torch

from tests.support.shards import picture

PAGE = Path(__file__).parents[1] / "docs" / "switching.md"


def images_of(batch):
    while not isinstance(batch, torch.Tensor):
        batch = batch["data"] if isinstance(batch, dict) else batch[0]
    return batch


def test_every_loader_on_the_page_gives_normalized_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(64):
        Path(f"train/{number % 2}").mkdir(parents=True, exist_ok=True)
        picture(number).save(f"train/{number % 2}/{number}.jpg")
    names, loaders = {}, 0
    for snippet in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if "nvidia.dali" in snippet:
            pytest.importorskip("nvidia.dali")
        exec(snippet, names)
        if (loader := names.pop("loader", None)) is not None:
            images = images_of(next(iter(loader)))
            assert images.shape == (64, 3, 224, 224), snippet
            assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7, snippet
            loaders += 1
    assert loaders == 7
