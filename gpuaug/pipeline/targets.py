"""A Dataset's `targets`, on their way from a record to a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL import Image

from gpuaug.core.errors import DataError, Fault, SettingsError
from gpuaug.core.geometry import Size
from gpuaug.core.members import Members
from gpuaug.core.moves import Trail
from gpuaug.core.record import Record
from gpuaug.decode import label_maps, orientation
from gpuaug.decode.decoding import Decoding
from gpuaug.decode.pillow import PillowPicture, turn_of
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


def check_company(targets: Mapping[str, Target], plan: Plan | None, *, mixes: bool) -> None:
    """Refuse what a map or boxes cannot follow. Without a plan, there are no images."""
    for name, target in targets.items():
        if not isinstance(target, SpatialTarget):
            continue
        what = f"the {type(target).__name__} {name!r}"
        if plan is None:
            raise SettingsError(f"image=False gives no images, and {what} follows an image.")
        if mixes:
            raise SettingsError(
                f"mix blends two images, and {what} cannot follow that. Choose one."
            )
        if moving := [function.name for function in plan.functions if function.moves_pixels]:
            raise SettingsError(
                f"{moving[0]} might move pixels, and {what} cannot follow that. If it only changes "
                "colours, wrap it in gpuaug.PerImage(..., moves_pixels=False)."
            )


class Targets:
    """It is false if there are none."""

    def __init__(self, targets: Mapping[str, Target], decoding: Decoding) -> None:
        self._all = targets
        self._decoding = decoding
        self.spatial = {k: v for k, v in targets.items() if isinstance(v, SpatialTarget)}

    def __bool__(self) -> bool:
        return bool(self._all)

    def check_plan(self, plan: Plan) -> None:
        check_company(self._all, plan, mixes=False)

    def read(self, members: Members, record: Record) -> RowTargets:
        """Raises the sample's Fault."""
        found = {}
        for name, target in self._all.items():
            content = members.target(record, name, is_picture=target.is_picture)
            if isinstance(content, bytes | Image.Image):
                content = self._numbers_in_picture(content, name, members, record)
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

    def _numbers_in_picture(
        self, picture: bytes | Image.Image, name: str, members: Members, record: Record
    ) -> Any:
        try:
            numbers, turn = self._as_stored(picture)
        except Fault as fault:
            raise Fault(f"has a {name!r} that {fault.problem}", fault.advice) from fault.__cause__
        if turn <= orientation.UPRIGHT:
            return numbers
        # Only files are turned upright, so the two must come in the same form.
        is_file = isinstance(picture, bytes)
        if is_file != isinstance(record.read(members.image(record)), bytes):
            problem = f"has an EXIF orientation in its {name!r}, and only one of that and its image"
            raise Fault(f"{problem} is a file", "Give both as files, or both decoded and upright")
        return orientation.upright(numbers, turn) if is_file else numbers

    def _as_stored(self, picture: bytes | Image.Image) -> tuple[Any, int]:
        if isinstance(picture, Image.Image):
            label_maps.check_exact(picture)
            return label_maps.numbers_of(picture), turn_of(picture, self._decoding.exif)
        file = PillowPicture(picture, self._decoding.exif)
        check_size(file.height, file.width, self._decoding.max_pixels)
        return file.as_stored()


def _check_even(values: Sequence[Any], sample_keys: Sequence[str], name: str) -> None:
    for value, key in zip(values, sample_keys, strict=True):
        if value.shape != values[0].shape:
            raise DataError(
                f"Sample {key!r} has a {name!r} of shape {value.shape}, and sample "
                f"{sample_keys[0]!r} one of {values[0].shape}. Take ragged values as fields=, or "
                'skip the odd ones with Values(shape=...) and on_error="skip".',
                key=key,
            )
