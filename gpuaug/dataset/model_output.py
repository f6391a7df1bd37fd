"""output="model": names a batch's fields as Hugging Face's models take them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from gpuaug.core.errors import SettingsError
from gpuaug.core.system import cuda
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.layouts import Layout, Padded, Patches
from gpuaug.targets.base import Target
from gpuaug.targets.boxes import Boxes
from gpuaug.targets.collating import carried_by
from gpuaug.targets.label_map import LabelMap
from gpuaug.targets.values import Values

MODEL = "model"
OWN_OUTPUT = "Give output a function that makes the model's dict of a batch."


def targets_for_model(targets: Mapping[str, Target]) -> dict[str, Target]:
    """The targets, with Boxes in DETR's form. Refuses those that no model would get."""
    taken: dict[str, str] = {}
    for name, keyword in _keywords(targets).items():
        target = targets[name]
        if not isinstance(target, Boxes | LabelMap | Values):
            what = f"the {type(target).__name__} {name!r}"
            raise SettingsError(f'output="model" has no keyword for {what}. {OWN_OUTPUT}')
        if isinstance(target, Boxes) and not target.classes:
            raise SettingsError(
                f'With output="model", the Boxes {name!r} need their classes. Give them one name '
                'such as carry="json:labels", "classes" or "category_id".'
            )
        if taken.setdefault(keyword, name) != name:
            raise SettingsError(
                f'With output="model", {taken[keyword]!r} and {name!r} would both be {keyword}. '
                f"{OWN_OUTPUT}"
            )
    return {
        name: own.for_detr() if isinstance(own, Boxes) else own for name, own in targets.items()
    }


@dataclass(frozen=True)
class ModelOutput:
    """Makes a plain dict for `model(**batch)`, with every tensor on the device."""

    layout: Layout
    targets: Mapping[str, Target]
    device: torch.device
    labelled: bool  # Whether the samples have class numbers.
    hides_mask: bool  # Whether the model takes padded images without a pixel_mask.

    def __call__(self, batch: Batch) -> dict[str, Any]:
        has_images = len(batch.get("images", ())) > 0  # With Patches, samples may have none.
        inputs = self._image_inputs(batch) if has_images else {}
        _add(inputs, self._target_inputs(batch), "a target")
        if "samples" in batch:
            _add(inputs, self._collated(batch.samples), "collate")
        if self.labelled:
            inputs.setdefault("labels", batch.labels)
        return inputs

    def _target_inputs(self, batch: Batch) -> dict[str, Any]:
        inputs = {key: batch.targets[name] for name, key in _keywords(self.targets).items()}
        for target in self.targets.values():
            if isinstance(target, Boxes):
                ids = inputs.pop("image_id", None)
                inputs["labels"] = self._objects(batch, target, inputs["labels"], ids)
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

    def _objects(
        self, batch: Batch, boxes: Boxes, rows: list[dict[str, Any]], ids: torch.Tensor | None
    ) -> list[dict[str, torch.Tensor]]:
        """DETR's labels. As its processor has it, sizes and shares are of the padded image."""
        if isinstance(self.layout, Patches):
            whole = batch.sizes
        else:
            whole = torch.tensor([batch.images.shape[-2:]] * len(rows), device="cpu")
        # Boxes gives shares of the image without its padding, unless that is centred.
        sizes = batch.sizes if isinstance(self.layout, Padded) and not self.layout.center else whole
        shares = cuda.send((sizes / whole).flip(1).repeat(1, 2), self.device)
        growths = batch.matrices[:, :, :2].det().abs().tolist()
        are_cropped = (batch.boxes[:, 2:] < batch.original_sizes).any(1).tolist()
        of_images = {
            "size": cuda.send(whole, self.device),
            "orig_size": cuda.send(batch.original_sizes, self.device),
        }
        if ids is not None:
            of_images["image_id"] = ids.reshape(len(rows), -1)

        keys = {name: "masks" if name in self.targets else _keyword(name) for name in boxes.carry}
        keys[str(boxes.classes)] = "class_labels"
        labels = []
        for number, row in enumerate(rows):
            own = {key: row[name] for name, key in keys.items()}
            own["class_labels"] = own["class_labels"].long()
            own["iscrowd"] = torch.zeros_like(row["kept"])  # Crowds have been left out.
            own["boxes"] = row["boxes"] * shares[number]
            if "area" in own:
                own["area"] = own["area"] * growths[number]
                if are_cropped[number]:  # What is left of an object lies in its box.
                    box_areas = own["boxes"][:, 2:].prod(1) * int(whole[number].prod())
                    own["area"] = own["area"].minimum(box_areas)
            if "masks" in own:
                own["masks"] = own["masks"] > 0
            labels.append(own | {key: values[number] for key, values in of_images.items()})
        return labels

    def _collated(self, collated: Any) -> Batch:
        if not isinstance(collated, Mapping):
            raise SettingsError(
                'With output="model", collate must return a dict of the model\'s keywords, as a '
                f"tokenizer does, not a {type(collated).__name__}."
            )
        return Batch(collated).to(self.device)


def _add(inputs: dict[str, Any], more: Mapping[str, Any], giver: str) -> None:
    if taken := inputs.keys() & more.keys():
        raise SettingsError(
            f'With output="model", {giver} gives {min(taken)}, which the images or targets give '
            f"already. {OWN_OUTPUT}"
        )
    inputs.update(more)


def _keywords(targets: Mapping[str, Target]) -> dict[str, str]:
    """The model's keyword for each target that no Boxes carry."""
    carried = {name for _, name in carried_by(targets)}
    return {
        name: "labels" if isinstance(target, Boxes | LabelMap) else _keyword(name)
        for name, target in targets.items()
        if name not in carried
    }


def _keyword(name: str) -> str:
    """The word in a target's name: area, of "json:objects.area" or "area.npy"."""
    return re.split("[:.]", re.sub(r"\.(npy|json|txt)$", "", name))[-1]
