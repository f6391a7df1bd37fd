"""Gathers rows into a batch, and gives the batch the shape that `output` asks for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from gpuaug import checks
from gpuaug.batch import Batch
from gpuaug.rows import Row

Shape = str | Sequence[str] | Callable[[Batch], Any] | None

FIELDS = ("images", "labels", "sample_keys", "boxes", "flipped", "valid", "fields", "epoch", "step")


def collate(
    rows: Sequence[Row], images: torch.Tensor, labels: torch.Tensor, fields: Sequence[str]
) -> Batch:
    return Batch(
        images=images,
        labels=labels,
        sample_keys=[row.key for row in rows],
        boxes=torch.from_numpy(np.array([row.view.box for row in rows], np.int64)),
        flipped=torch.from_numpy(np.array([row.view.flipped for row in rows])),
        valid=torch.from_numpy(np.array([row.valid for row in rows])),
        fields={name: [row.fields[i] for row in rows] for i, name in enumerate(fields)},
    )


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
