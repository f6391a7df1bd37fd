"""A Dataset's `targets`, on their way from a record to a batch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image

from gpuaug.core.errors import DataError, Fault, SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Arrangement
from gpuaug.core.values.record import Raster, Record
from gpuaug.core.values.spans import Moves
from gpuaug.decode import orientation
from gpuaug.decode.base import check_size
from gpuaug.decode.decoding import Decoding
from gpuaug.decode.pillow import PillowPicture
from gpuaug.pixels import pillow_images
from gpuaug.samples.members import Members
from gpuaug.targets.base import SpatialTarget, Target
from gpuaug.targets.label_map import LabelMap
from gpuaug.transforms.plan import Plan

_SAY_HOW = (
    "Pass exif=True if it was drawn on the upright image, as a viewer shows it, or exif=False if "
    "on the image as it is stored"
)


class RowTargets(NamedTuple):
    values: dict[str, Any]  # By name. Once a spatial one has followed, it has a list by view.
    tagged: set[str]  # The names of the maps that an EXIF orientation of their own turns.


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
    """Refuse what a target cannot follow. Without a plan, there are no images."""
    for name, target in targets.items():
        what = f"the {type(target).__name__} {name!r}"
        if not isinstance(target, SpatialTarget):
            if mixes:
                raise SettingsError(
                    f"mix blends two images and their labels, and would not blend {what}. Leave "
                    "out mix. Or, for each row's own unblended values, take them as fields=."
                )
            continue
        if plan is None:
            raise SettingsError(f"image=False gives no images, and {what} follows an image.")
        if mixes:
            raise SettingsError(
                f"mix blends two images, and {what} cannot follow that. Choose one."
            )
        if isinstance(target, LabelMap):
            target.check_fills(plan.mask_fills)
        if moving := [function.name for function in plan.functions if function.moves_pixels]:
            raise SettingsError(
                f"{moving[0]} might move pixels, and {what} cannot follow that. If it only changes "
                "colours, wrap it in gpuaug.PerImage(..., moves_pixels=False)."
            )


class Targets:
    """Reads, moves and collates a Dataset's targets. It is false if there are none."""

    def __init__(self, targets: Mapping[str, Target], decoding: Decoding) -> None:
        self._all = targets
        self._decoding = decoding
        self.spatial = {k: v for k, v in targets.items() if isinstance(v, SpatialTarget)}

    def __bool__(self) -> bool:
        return bool(self._all)

    def read(self, members: Members, record: Record) -> RowTargets:
        """One sample's targets, as they are stored. Raises the sample's Fault."""
        row = RowTargets({}, set())
        for name, target in self._all.items():
            content = members.target(record, name, is_picture=target.is_picture)
            if isinstance(content, bytes | Image.Image):
                content, own_orientation = self._numbers_in_picture(content, name)
                if orientation.is_turning(own_orientation):
                    row.tagged.add(name)
            row.values[name] = target.read(content, name)
        if row.tagged and self._decoding.exif is None:
            _check_image_can_be_tagged(record.read(members.image(record)), min(row.tagged))
        return row

    def follow(
        self, row: RowTargets, size: Size, moves_by_view: Sequence[Moves], photo_orientation: int
    ) -> None:
        """Move a row's targets into each of its views. Raises the sample's Fault."""
        for name, target in self.spatial.items():
            value = row.values[name]
            if orientation.is_turning(photo_orientation) and name not in row.tagged and value.size:
                self._check_untagged(name, value, size, photo_orientation)
            if size_fault := target.size_fault(value, size, name):
                raise size_fault
            row.values[name] = [target.follow(value, size, moves, name) for moves in moves_by_view]

    def _check_untagged(self, name: str, value: Any, size: Size, photo_orientation: int) -> None:
        """Refuse a target of a turned photo, unless `exif` says which way up the target lies."""
        exif = self._decoding.exif
        if exif is None:
            problem = (
                f"has an image that EXIF turns (orientation {photo_orientation}), and a {name!r} "
                "that does not say whether it is turned too"
            )
            raise Fault(problem, _SAY_HOW, skippable=False)
        target = self.spatial[name]
        _, _, is_across = orientation.turn(photo_orientation)
        size_fault = is_across and target.size_fault(value, size, name)
        if size_fault and not target.size_fault(value, (size[1], size[0]), name):
            how = "as it is stored" if exif else "once EXIF has turned it"
            raise Fault(size_fault.problem, f"It fits the image {how}, so pass exif={not exif}")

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
        for name, target in self._all.items():
            values = [row.values[name] for row in rows]
            if not isinstance(target, SpatialTarget):
                _check_even(values, sample_keys, name)
                batch[name] = target.collate(values, device)
                continue
            for row in ignored:
                values[row] = [target.blank(view) for view in values[row]]
            views = [
                target.collate(view, device, arrangements[number] if arrangements else None)
                for number, view in enumerate(zip(*values, strict=True))
            ]
            batch[name] = views if listed else views[0]
        return batch

    def _numbers_in_picture(self, picture: bytes | Image.Image, name: str) -> tuple[Any, int]:
        """A picture's numbers, turned as a photo would be, and its EXIF orientation."""
        exif = self._decoding.turns
        try:
            if isinstance(picture, bytes):
                file = PillowPicture(picture, exif)
                check_size(file.height, file.width, self._decoding.max_pixels)
                return file.class_numbers(), file.orientation
            pillow_images.load(picture)
            numbers = pillow_images.numbers_of(picture)
        except Fault as fault:
            raise Fault(f"has a {name!r} that {fault.problem}", fault.advice) from fault.__cause__
        own = pillow_images.orientation_of(picture)
        is_turned = pillow_images.is_turned(picture)
        return orientation.oriented(numbers, own, is_turned=is_turned, exif=exif), own


def _check_image_can_be_tagged(image: Any, name: str) -> None:
    """Refuse a decoded image without an orientation, which may or may not have been turned."""
    is_tagged = isinstance(image, Raster) and orientation.is_turning(image.orientation)
    if not (is_tagged or isinstance(image, bytes)):
        raise Fault(
            f"has a {name!r} that EXIF turns, and a decoded image that does not say whether it is "
            "turned too",
            "Pass exif=True if the image is upright, or exif=False if it is as it was stored",
            skippable=False,
        )


def _check_even(values: Sequence[Any], sample_keys: Sequence[str], name: str) -> None:
    for value, key in zip(values, sample_keys, strict=True):
        if value.shape != values[0].shape:
            raise DataError(
                f"Sample {key!r} has a {name!r} of shape {value.shape}, and sample "
                f"{sample_keys[0]!r} one of {values[0].shape}. Take ragged values as fields=, or "
                'skip the odd ones with Values(shape=...) and on_error="skip".',
                key=key,
            )
