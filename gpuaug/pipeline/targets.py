"""A Dataset's `targets`, on their way from a record to a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from gpuaug.core.errors import DataError, Fault, SettingsError
from gpuaug.core.geometry import Size
from gpuaug.core.members import Members
from gpuaug.core.moves import Trail
from gpuaug.core.record import Record
from gpuaug.decode.decoding import Decoding
from gpuaug.decode.pillow import PillowPicture
from gpuaug.decode.size_limit import check_size
from gpuaug.targets.base import SpatialTarget, Target
from gpuaug.transforms.plan import Plan

RowTargets = dict[str, Any]  # By name. Once a spatial one has followed, it has a list by view.


def check_targets(targets: object) -> dict[str, Target]:
    if targets is None:
        return {}
    if not isinstance(targets, Mapping) or not all(
        isinstance(name, str) and name not in ("", "json:") and isinstance(target, Target)
        for name, target in targets.items()
    ):
        raise SettingsError(
            'targets must map the names of members, or "json:FIELD", to a LabelMap(), Boxes() or '
            f'Values(), as {{"seg.png": gpuaug.LabelMap()}} does, not {targets!r}.'
        )
    return dict(targets)


class Targets:
    """It is false if there are none."""

    def __init__(self, targets: Mapping[str, Target], decoding: Decoding) -> None:
        self._all = targets
        self._decoding = decoding
        self.spatial = {k: v for k, v in targets.items() if isinstance(v, SpatialTarget)}

    def __bool__(self) -> bool:
        return bool(self._all)

    def check_batches(self, *, has_images: bool, mixes: bool) -> None:
        if self.spatial and not has_images:
            raise SettingsError(f"{self._first_spatial} follows an image, so not image=False.")
        if self.spatial and mixes:
            raise SettingsError(
                f"mix blends two images, and {self._first_spatial} cannot follow that. Choose one."
            )

    def check_plan(self, plan: Plan) -> None:
        moving = [function.name for function in plan.functions if function.moves_pixels]
        if self.spatial and moving:
            raise SettingsError(
                f"{moving[0]} might move pixels, and {self._first_spatial} cannot follow that. If "
                "it only changes colours, wrap it in gpuaug.PerImage(..., moves_pixels=False)."
            )

    def read(self, members: Members, record: Record) -> RowTargets:
        """Raises the sample's Fault."""
        found = {}
        for name, target in self._all.items():
            content = members.target(record, name, is_picture=target.is_picture)
            if isinstance(content, bytes):
                content = self._numbers_in_picture(content, name)
            elif isinstance(content, Image.Image):
                content = (
                    np.asarray(content.convert("L")) > 0
                    if content.mode == "1"
                    else np.asarray(content)
                )
            found[name] = target.read(content, name)
        return found

    def follow(self, row: RowTargets, size: Size, trails: Sequence[Trail]) -> None:
        """Move a row's targets into each of its views. Raises the sample's Fault."""
        for name, target in self.spatial.items():
            row[name] = [target.follow(row[name], size, trail, name) for trail in trails]

    def collate(
        self,
        rows: Sequence[RowTargets],
        sample_keys: Sequence[str],
        *,
        ignored: set[int],
        listed: bool,
        device: torch.device,
    ) -> dict[str, Any]:
        """If `listed`, what follows the image comes as a list by view."""
        batch = {}
        for name, target in self._all.items():
            values = [row[name] for row in rows]
            if not isinstance(target, SpatialTarget):
                _check_even(values, sample_keys, name)
                batch[name] = target.collate(values, device)
                continue
            for row in ignored:
                values[row] = [target.blank(view) for view in values[row]]
            views = [target.collate(view, device) for view in zip(*values, strict=True)]
            batch[name] = views if listed else views[0]
        return batch

    @property
    def _first_spatial(self) -> str:
        name, target = next(iter(self.spatial.items()))
        return f"the {type(target).__name__} {name!r}"

    def _numbers_in_picture(self, data: bytes, name: str) -> Any:
        try:
            picture = PillowPicture(data, self._decoding.exif)
            check_size(picture.height, picture.width, self._decoding.max_pixels)
            return picture.numbers()
        except Fault as fault:
            raise Fault(f"has a {name!r} that {fault.problem}", fault.advice) from fault.__cause__


def _check_even(values: Sequence[Any], sample_keys: Sequence[str], name: str) -> None:
    for value, key in zip(values, sample_keys, strict=True):
        if value.shape != values[0].shape:
            raise DataError(
                f"Sample {key!r} has a {name!r} of shape {value.shape}, and sample "
                f"{sample_keys[0]!r} one of {values[0].shape}. Take ragged values as fields=, or "
                'skip the odd ones with Values(shape=...) and on_error="skip".',
                key=key,
            )
