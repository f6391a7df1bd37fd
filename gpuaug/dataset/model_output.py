"""output="model": names a batch's fields as Hugging Face's models take them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from gpuaug.core.errors import SettingsError
from gpuaug.core.system import cuda
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.layouts import Layout, Padded, Patches
from gpuaug.targets.base import Target
from gpuaug.targets.label_map import LabelMap

MODEL = "model"
OWN_OUTPUT = "Give output a function that makes the model's dict of a batch."


@dataclass(frozen=True)
class ModelOutput:
    """Makes a plain dict for `model(**batch)`, with every tensor on the device."""

    layout: Layout
    targets: Mapping[str, Target]
    device: torch.device
    labelled: bool  # Whether the samples have class numbers.
    hides_mask: bool  # Whether the model takes padded images without a pixel_mask.

    def __call__(self, batch: Batch) -> dict[str, Any]:
        inputs = self._image_inputs(batch) if "images" in batch else {}
        if self.labelled:
            inputs["labels"] = batch.labels
        for name, target in self.targets.items():
            keyword = "labels" if isinstance(target, LabelMap) else name.removeprefix("json:")
            inputs[keyword] = batch.targets[name]
        if "samples" in batch:
            inputs |= self._collated(batch.samples)
        return inputs

    def _image_inputs(self, batch: Batch) -> dict[str, Any]:
        inputs = {"pixel_values": batch.images}
        if isinstance(self.layout, Padded) and not self.hides_mask:
            inputs["pixel_mask"] = batch.pixel_mask.long()
        elif isinstance(self.layout, Patches):
            grids = batch.sizes // self.layout.size
            if self.layout.length:
                inputs["pixel_attention_mask"] = batch.patch_mask.int()
                inputs["spatial_shapes"] = cuda.send(grids, self.device)
            else:
                grids = torch.nn.functional.pad(grids, (1, 0), value=1)  # A photo is one frame.
                inputs["image_grid_thw"] = cuda.send(grids, self.device)
        return inputs

    def _collated(self, collated: Any) -> Batch:
        if not isinstance(collated, Mapping):
            raise SettingsError(
                f'With output="model", collate must return a dict of the model\'s keywords, as a '
                f"tokenizer does, not a {type(collated).__name__}."
            )
        return Batch(collated).to(self.device)
