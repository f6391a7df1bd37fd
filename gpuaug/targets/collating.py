"""Makes a batch's `targets` of its rows'."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch

from gpuaug.core.errors import DataError
from gpuaug.core.values.layouts import Arrangement
from gpuaug.targets import carrying
from gpuaug.targets.base import SpatialTarget, Target
from gpuaug.targets.boxes import Boxes


class RowTargets(NamedTuple):
    values: dict[str, Any]  # By name. Once a spatial one has followed, it has a list by view.
    tagged: set[str]  # The names of the maps that an EXIF orientation of their own turns.


def carried_by(targets: Mapping[str, Target]) -> list[tuple[str, str]]:
    """The name of some Boxes, with each name that they carry."""
    boxes = {name: target for name, target in targets.items() if isinstance(target, Boxes)}
    return [(name, carried) for name, target in boxes.items() for carried in target.carry]


class Collator:
    def __init__(self, targets: Mapping[str, Target]) -> None:
        self._all = dict(targets)
        self._carried = carried_by(targets)

    def collate(
        self,
        rows: Sequence[RowTargets],
        sample_keys: Sequence[str],
        *,
        ignored: set[int],
        listed: bool,
        device: torch.device,
        arrangements: Sequence[Arrangement] | None = None,
    ) -> dict[str, Any]:
        """The batch's `targets`. If `listed`, each spatial one is a list by view.

        `arrangements` says where each view's images lie, unless they have a fixed size.
        """
        batch = {}
        followed = {}  # By name, view and row.
        spatial = {}  # By name and view.
        for name, target in self._all.items():
            values = [row.values[name] for row in rows]
            if not isinstance(target, SpatialTarget):
                _check_even([value.shape for value in values], sample_keys, name)
                batch[name] = target.collate(values, device)
                continue
            _check_alike([target.form_of(views[0]) for views in values], sample_keys, name)
            for row in ignored:
                values[row] = [target.blank(view) for view in values[row]]
            followed[name] = list(zip(*values, strict=True))
            spatial[name] = [
                target.collate(view, device, arrangement)
                for view, arrangement in zip(
                    followed[name], arrangements or repeat(None), strict=False
                )
            ]
            batch[name] = spatial[name] if listed else spatial[name][0]

        for boxes, name in self._carried:
            for view, dicts in enumerate(spatial[boxes]):
                if name in spatial:
                    stacks = zip(spatial[name][view], dicts, strict=True)
                    entries = [carrying.kept_masks(stack, own["kept"]) for stack, own in stacks]
                else:
                    kept = [own.kept for own in followed[boxes][view]]
                    entries = carrying.collate_entries([r.values[name] for r in rows], kept, device)
                for own, entry in zip(dicts, entries, strict=True):
                    own[name] = entry
        return batch


def made_up_targets(
    targets: Mapping[str, Target],
    count: int,
    arrangements: Sequence[Arrangement],
    *,
    listed: bool,
    device: torch.device,
) -> dict[str, Any]:
    """Made-up targets of `count` rows, in the form that a Dataset gives with these images."""
    rows = [RowTargets({}, set()) for _ in range(count)]
    for number, row in enumerate(rows):
        row.values.update({name: np.zeros(1, np.int64) for _, name in carried_by(targets)})
        for name, target in targets.items():
            if isinstance(target, SpatialTarget):
                sizes = [tuple(view.sizes[number].tolist()) for view in arrangements]
                row.values[name] = [target.made_up(size) for size in sizes]
            else:
                row.values[name] = target.made_up((0, 0))
    return Collator(targets).collate(
        rows, [""] * count, ignored=set(), listed=listed, device=device, arrangements=arrangements
    )


def _check_alike(forms: Sequence[str], sample_keys: Sequence[str], name: str) -> None:
    for form, key in zip(forms, sample_keys, strict=True):
        if form != forms[0]:
            raise DataError(
                f"Sample {key!r} has {form} as its {name!r}, and sample {sample_keys[0]!r} "
                f"{forms[0]}. Either might be right, so on_error skips neither. Store all with one "
                "depth and the same channels.",
                key=key,
            )


def _check_even(shapes: Sequence[tuple[int, ...]], sample_keys: Sequence[str], name: str) -> None:
    for shape, key in zip(shapes, sample_keys, strict=True):
        if shape != shapes[0]:
            raise DataError(
                f"Sample {key!r} has a {name!r} of shape {shape}, and sample "
                f"{sample_keys[0]!r} one of {shapes[0]}. Take ragged values as fields=, or "
                'skip the odd ones with Values(shape=...) and on_error="skip".',
                key=key,
            )
