"""The lines that docs/start/switching.md gives diffusers' script deliver that script's samples."""

from types import SimpleNamespace

import pytest
import torch
from torchvision import transforms

import gpuaug
from tests.support import hugging_face, manual
from tests.support.paths import ROOT
from tests.support.shards import picture


@pytest.mark.slow
def test_the_loader_gives_the_pixels_and_captions_of_the_dataset(tmp_path, caplog):
    datasets = hugging_face.import_or_skip("datasets")
    paths = [str(tmp_path / f"{number}.jpg") for number in range(6)]
    for number, path in enumerate(paths):
        picture(number, 40 + 9 * number).save(path)
    columns = {"image": paths, "text": list("012345")}
    train = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    steps = [
        transforms.Resize(24, transforms.InterpolationMode.LANCZOS),
        transforms.CenterCrop(24),
        transforms.Lambda(lambda x: x),
        transforms.ToTensor(),
        transforms.Normalize([0.5], [0.5]),
    ]
    script = {
        "gpuaug": gpuaug,
        "dataset": {"train": train},
        "image_column": "image",
        "caption_column": "text",
        "train_transforms": transforms.Compose(steps),
        "tokenize_captions": lambda examples: torch.tensor(list(map(int, examples["text"]))),
        "args": SimpleNamespace(train_batch_size=4, seed=None),
        "accelerator": SimpleNamespace(device=torch.device("cpu")),
    }
    blocks = manual.blocks((ROOT / "docs" / "start" / "switching.md").read_text())
    (after,) = (block for block in blocks if "tokenize_captions(batch.fields)" in block.code)
    manual.run(after, script)

    found = {}
    for batch in script["train_dataloader"]:
        found.update(zip(batch["input_ids"].tolist(), batch["pixel_values"], strict=True))
    right = {int(row["text"]): script["train_transforms"](row["image"]) for row in train}
    torch.testing.assert_close(found, right, rtol=0, atol=2.01 / 255)
    assert "cannot be fused" not in caplog.text
