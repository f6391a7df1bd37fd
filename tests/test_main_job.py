"""The README's I-JEPA example, as it stands, through the Triton backend.

On a GPU it must end up decoding there, and the last epoch is the one that is checked.
"""

import os
import re
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug.sources.shards.paths import find_shards
from tests.conftest import GPU
from tests.support.paths import ROOT
from tests.support.references import levels, pillow
from tests.support.shards import jpegs, rgb
from tests.support.starving import starve

pytestmark = pytest.mark.kernel

README = ROOT / "README.md"


class Recorded(gpuaug.Dataset):
    def __iter__(self):
        # The interpreter takes seconds over a batch.
        self.batches = list(islice(super().__iter__(), None if GPU else 1))
        return iter(self.batches)


def test_the_readmes_example_gives_pillows_pixels_and_masks(
    monkeypatch, capsys, caplog, synthetic, on_kernel
):
    shards = find_shards([os.environ.get("GPUAUG_TEST_SHARDS") or Path(synthetic[0]).parent])
    monkeypatch.setattr(gpuaug, "synthetic_shards", lambda: shards)
    monkeypatch.setattr(gpuaug, "Dataset", Recorded if GPU else partial(Recorded, **on_kernel))
    starve(monkeypatch)
    names = {}
    blocks = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    exec(next(block for block in blocks if "MultiBlockMask" in block), names)
    data, photos = names["data"], jpegs(shards)
    if GPU:
        while "now gets" not in caplog.text:  # Further epochs, until "auto" has made its choice.
            assert data.epoch < 50
            iter(data)
        assert data.decode_on == "device"
        assert data.stats()["device_decodes"] > 0.9 * len(photos)
    assert data.backend == "triton"
    assert "3, 224, 224]" in capsys.readouterr().out

    normalize = gpuaug.Normalize()
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (normalize.mean, normalize.std))
    errors = []
    for batch in data.batches:
        for key, image, box in zip(batch.sample_keys, batch.images, batch.boxes, strict=True):
            right = pillow(rgb(photos[key]), box, False, (224, 224))
            errors.append(np.abs(levels(image.cpu() * std + mean) - right).max())
        contexts, targets = batch.context_masks[0], torch.cat(batch.target_masks, dim=1)
        assert contexts.shape[1] > 10
        assert not (contexts[:, :, None] == targets[:, None, :]).any()
    print(f"{len(errors)} photos: largest error {np.max(errors):.2f} levels")
    assert np.max(errors) <= 1.5
