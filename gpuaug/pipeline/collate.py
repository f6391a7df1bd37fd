"""Gathers rows into a batch, and gives the batch the shape that `output` asks for."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from gpuaug.core import checks
from gpuaug.core.batch import Batch
from gpuaug.decode.video.clip import Clip
from gpuaug.masks.base import Masks
from gpuaug.pipeline.rows import Rows

Shape = str | Sequence[str] | Callable[[Batch], Any] | None

FIELDS = ("images", "labels", "sample_keys", "boxes", "flipped", "valid", "fields", "epoch", "step")


def collate(
    rows: Rows,
    images: list[torch.Tensor],
    labels: torch.Tensor,
    fields: Sequence[str],
    listed: bool,
) -> Batch:
    """Unless `listed`, there is one view, and it stands alone."""
    keys, valid = rows.keys, torch.from_numpy(rows.valid)
    values = {name: [row[i] for row in rows.fields] for i, name in enumerate(fields)}
    if not images:
        return Batch(labels=labels, sample_keys=keys, valid=valid, fields=values)
    seen = rows.boxes.swapaxes(0, 1)
    boxes = [torch.from_numpy(view[:, :4].copy()) for view in seen]
    flipped = [torch.from_numpy(view[:, 4] != 0) for view in seen]
    batch = Batch(
        images=images if listed else images[0],
        labels=labels,
        sample_keys=keys,
        boxes=boxes if listed else boxes[0],
        flipped=flipped if listed else flipped[0],
        valid=valid,
        fields=values,
    )
    if rows.frame_indices.size:
        batch.frame_indices = torch.from_numpy(rows.frame_indices)
    return batch


def field_names(masks: Masks | None, clip: Clip | None, imageless: bool) -> tuple[str, ...]:
    if imageless:
        return tuple(name for name in FIELDS if name not in ("images", "boxes", "flipped"))
    return FIELDS + (masks.fields if masks else ()) + (("frame_indices",) if clip else ())


def check_output(output: Shape, names: Sequence[str]) -> Shape:
    if output is None or callable(output):
        return output
    for name in checks.items(output):
        checks.choice("A name in output", name, names)
    return output


def shape_output(batch: Batch, output: Shape) -> Any:
    if output is None:
        return batch
    if callable(output):
        return output(batch)
    return batch[output] if isinstance(output, str) else tuple(batch[name] for name in output)
