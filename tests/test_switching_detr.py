"""The lines for DETR in docs/start/switching.md give what DETR's own steps do."""

from types import SimpleNamespace

import pytest
import torch
from torchvision.datasets import CocoDetection

from tests.support import hugging_face, manual
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "start" / "switching.md"


@pytest.mark.slow
def test_the_loaders_for_detr_agree_with_transformers_port_of_its_steps(tmp_path, monkeypatch):
    pytest.importorskip("pycocotools")
    processor = hugging_face.import_or_skip("transformers").DetrImageProcessorPil()
    monkeypatch.chdir(tmp_path)
    manual.write_detection_data()
    args = SimpleNamespace(coco_path="coco", batch_size=3, masks=False, seed=42)
    names = {"args": args, "device": torch.device("cpu")}
    (block,) = (own for own in manual.blocks(PAGE.read_text()) if "recipes.detr" in own.code)
    manual.run(block, names)

    source = CocoDetection("coco/val2017", "coco/annotations/instances_val2017.json")
    images, objects = zip(*source, strict=True)
    notes = [{"image_id": n, "annotations": own} for n, own in enumerate(objects)]
    expected = processor(images=list(images), annotations=notes, return_tensors="pt")
    ((samples, targets),) = names["data_loader_val"]
    torch.testing.assert_close(samples.tensors, expected["pixel_values"])
    assert torch.equal(~samples.mask, expected["pixel_mask"].bool())
    for found, right in zip(targets, expected["labels"], strict=True):
        found["class_labels"] = found.pop("labels")
        torch.testing.assert_close(found, dict(right))

    names["sampler_train"].set_epoch(1)
    ((_, targets),) = names["data_loader_train"]
    assert sorted(own["image_id"].item() for own in targets) == [0, 1, 2]
