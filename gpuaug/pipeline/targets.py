"""A Dataset's `targets`, on their way from a record to a batch."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from PIL import Image

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Filter, Size
from gpuaug.core.values.layouts import Layout, Padded
from gpuaug.core.values.record import IMAGE_EXTENSIONS, Raster, Record, kind
from gpuaug.core.values.spans import Moves
from gpuaug.decode import orientation
from gpuaug.decode.base import check_size
from gpuaug.decode.decoding import Decoding
from gpuaug.decode.pairs import open_pair
from gpuaug.decode.pillow import PillowPicture
from gpuaug.pipeline.objects import LabelFiles, empty_crowds
from gpuaug.pipeline.paired import Paired
from gpuaug.pixels import pillow_images
from gpuaug.pixels.rgb import Converter
from gpuaug.samples.members import Members, is_name
from gpuaug.sources.base import Source
from gpuaug.targets import carrying
from gpuaug.targets.base import SpatialTarget, Target
from gpuaug.targets.boxes import Boxes, Corners
from gpuaug.targets.collating import Collator, RowTargets, carried_by, made_up_targets
from gpuaug.targets.label_map import LabelMap, shows_stack
from gpuaug.targets.numbers import numbers_of
from gpuaug.transforms import box_steps
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.sampler import GeometricPlan
from gpuaug.transforms.plan import Plan

__all__ = [
    "RowTargets",
    "Targets",
    "as_asked",
    "check_company",
    "check_targets",
    "made_up_targets",
    "target_names",
]

_FIRST_SAMPLES = 16  # How many may have to show whether a LabelMap has stacks.
_SAY_HOW = (
    "Pass exif=True if it was drawn on the upright image, as a viewer shows it, or exif=False if "
    "on the image as it is stored"
)


def check_targets(targets: object) -> dict[str, Target]:
    """The targets, in which a LabelMap that Boxes carry is `stacked`."""
    if targets is None:
        return {}
    if not isinstance(targets, Mapping) or not all(
        is_name(name) and isinstance(target, Target) for name, target in targets.items()
    ):
        raise SettingsError(
            'targets must map the names of members, or "json:FIELD", to a LabelMap(), Boxes(), '
            f'Paired() or Values(), as {{"seg.png": gpuaug.LabelMap()}} does, not {targets!r}.'
        )
    checked = dict(targets)
    for _, name in carried_by(targets):
        target = targets.get(name)
        if isinstance(target, LabelMap) and target.stacked is not False:
            checked[name] = replace(target, stacked=True)
        elif isinstance(target, LabelMap):
            raise SettingsError(f"Boxes carry {name!r}, so it is a stack. Leave out stacked=False.")
        elif target:
            raise SettingsError(
                f"Boxes carry {name!r}, which is a {type(target).__name__} too. Take it out of "
                "targets, and find it in each row's dict of boxes."
            )
    return checked


def target_names(targets: Mapping[str, Target]) -> list[str]:
    """All that the targets take of a sample."""
    return list(dict.fromkeys([*targets, *(name for _, name in carried_by(targets))]))


def check_company(
    targets: Mapping[str, Target], plan: Plan | None, *, mixes: bool, several_images: bool = False
) -> None:
    """Refuse what a target cannot follow. Without a plan, there are no images."""
    if plan and plan.needs_boxes and not any(isinstance(t, Boxes) for t in targets.values()):
        raise SettingsError(
            'RandomIoUCrop chooses its crop by the sample\'s boxes. Pass targets={"json:boxes": '
            "gpuaug.Boxes()}, or use RandomResizedCrop."
        )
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
        if several_images:
            raise SettingsError(
                f"A sample has several images, and {what} follows only one. Name one in image=."
            )
        if mixes:
            raise SettingsError(
                f"mix blends two images, and {what} cannot follow that. Choose one."
            )
        if isinstance(target, LabelMap):
            target.check_fills(plan.mask_fills)
        elif isinstance(target, Boxes):
            _boxes_as_asked(target, plan)
        elif isinstance(target, Paired):
            target.check_filters([each for view in _filters_of(plan) for each in view])
        if moving := [function.name for function in plan.functions if function.moves_pixels]:
            raise SettingsError(
                f"{moving[0]} might move pixels, and {what} cannot follow that. If it only changes "
                "colours, wrap it in gpuaug.PerImage(..., moves_pixels=False). Otherwise use "
                "gpuaug's crops, resizes, flips and warps in its place."
            )


def as_asked(targets: Mapping[str, Target], plan: Plan | None) -> dict[str, Target]:
    """The targets, with the format and the least sizes that the transform asks of boxes."""
    return {
        name: _boxes_as_asked(target, plan) if plan and isinstance(target, Boxes) else target
        for name, target in targets.items()
    }


def _boxes_as_asked(boxes: Boxes, plan: Plan) -> Boxes:
    asked = box_steps.combined(plan.steps, boxes.output_format or boxes.format, boxes.min_size)
    own = "cxcywh" if boxes.output_format == "yolo" else boxes.output_format
    if own and asked.format not in (None, own):
        raise SettingsError(
            f"transform asks for {asked.format} boxes, and Boxes must deliver {own}. Take "
            "ConvertBoundingBoxFormat out of transform."
        )
    return replace(
        boxes,
        output_format=boxes.output_format or asked.format,
        min_size=asked.min_size,
        min_area=max(asked.min_area, boxes.min_area),
    )


class Targets(Collator):
    """Reads, moves and collates a Dataset's targets. It is false if there are none."""

    def __init__(
        self, targets: Mapping[str, Target], decoding: Decoding, plan: Plan | None, layout: Layout
    ) -> None:
        targets = as_asked(targets, plan)
        super().__init__(targets)
        self._decoding = decoding
        self._is_padded = isinstance(layout, Padded)
        self.spatial = {k: v for k, v in targets.items() if isinstance(v, SpatialTarget)}
        # A pair's transparency is treated as the image's is, and its deep values are not.
        self._converter = replace(plan.converter, value_range=None) if plan else Converter()
        self._filters = _filters_of(plan) if plan and self.spatial else []
        self._boxes = {k: v for k, v in targets.items() if isinstance(v, Boxes)}
        self._label_files = LabelFiles(self._boxes)

    def __bool__(self) -> bool:
        return bool(self._all)

    def find_stacks(
        self,
        members: Members,
        first_samples: Callable[[], list[int]],
        read: Callable[[int], Record],
    ) -> None:
        """Before any batch: let the data's first samples say which label maps are `stacked`."""
        for name, target in self.spatial.items():
            if not isinstance(target, LabelMap) or target.stacked is not None:
                continue
            if kind(name) in IMAGE_EXTENSIONS:  # An image file holds no stack.
                continue
            for number in first_samples()[:_FIRST_SAMPLES]:
                with suppress(Fault):  # It is raised when the sample's turn comes.
                    content = members.target(read(number), name, is_picture=True)
                    stacked = shows_stack(numbers_of(self._opened(target, content)[0], name))
                    if stacked is not None:
                        self._all[name] = self.spatial[name] = replace(target, stacked=stacked)
                        break

    def read(self, members: Members, record: Record, source: Source) -> RowTargets:
        """One sample's targets, as they are stored. Raises the sample's Fault."""
        row = RowTargets({}, set())
        for name, target in self._all.items():
            if self._label_files.is_background(record, name, source):
                content = []
            else:
                content = members.target(record, name, is_picture=target.is_picture)
            try:
                content, own_orientation = self._opened(target, content)
            except Fault as fault:
                problem = f"has a {name!r} that {fault.problem}"
                raise Fault(problem, fault.advice, skippable=fault.skippable) from fault.__cause__
            if orientation.is_turning(own_orientation):
                row.tagged.add(name)
            row.values[name] = target.read(content, name)
            if isinstance(target, Boxes) and not target.keep_crowds:
                empty_crowds(row.values[name], members.crowds(record, name), content, name)
        for boxes, name in self._carried:
            if name not in row.values:
                content = members.target(record, name, is_picture=False)
                row.values[name] = carrying.read_entries(content, name)
            carrying.check_count(row.values[name], row.values[boxes], name, boxes)
        if row.tagged and self._decoding.exif is None:
            _check_image_can_be_tagged(record.read(members.image(record)), min(row.tagged))
        return row

    def corners(self, row: RowTargets, size: Size) -> Corners:
        """Before `follow`: the corners of a row's first Boxes, in the pixels of its photo."""
        name, first = next(iter(self._boxes.items()))
        return first.in_pixels(row.values[name], size)

    def follow(
        self,
        row: RowTargets,
        size: Size,
        moves_by_view: Sequence[Moves],
        photo_orientation: int,
        key: RandomKey,
    ) -> None:
        """Move a row's targets into each view, or raise its Fault. `key` begins at the row."""
        for name, target in self.spatial.items():
            value = row.values[name]
            if orientation.is_turning(photo_orientation) and name not in row.tagged and value.size:
                self._check_untagged(name, value, size, photo_orientation)
            if size_fault := target.size_fault(value, size, name):
                raise size_fault
            row.values[name] = [
                target.follow(value, size, moves, name, self._filters[i], _key_of(key, name, i))
                if isinstance(target, Paired)
                else target.follow(value, size, moves, name)
                for i, moves in enumerate(moves_by_view)
            ]
            if self._is_padded:  # Any row may be, depending on the rest of its batch.
                target.check_padding(row.values[name][0], name)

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

    def _opened(self, target: Target, content: Any) -> tuple[Any, int]:
        """What a target reads of a member, turned as a photo would be, and its EXIF orientation."""
        exif, max_pixels = self._decoding.turns, self._decoding.max_pixels
        if isinstance(target, Paired):
            converter = target.converter or self._converter
            return open_pair(content, converter, exif=exif, max_pixels=max_pixels)
        if isinstance(content, bytes):
            file = PillowPicture(content, exif)
            check_size(file.height, file.width, max_pixels)
            return file.class_numbers(), file.orientation
        if not isinstance(content, Image.Image):
            return content, orientation.UPRIGHT
        pillow_images.load(content)
        numbers = pillow_images.numbers_of(content)
        own = pillow_images.orientation_of(content)
        is_turned = pillow_images.is_turned(content)
        return orientation.oriented(numbers, own, is_turned=is_turned, exif=exif), own


def _filters_of(plan: Plan) -> list[list[Filter]]:
    """How each pass of each view resizes and pads."""
    return [
        [
            GeometricPlan([step for step in own.steps if isinstance(step, GeometricStep)]).filter
            for own in segments
        ]
        for segments in plan.segments
    ]


def _key_of(key: RandomKey, name: str, view: int) -> RandomKey:
    """The key of one view of a pair, whose steps draw as a transform with a seed of its own."""
    digest = hashlib.blake2b(f"{key.seed} {view} {name}".encode(), digest_size=8).digest()
    return key._replace(seed=int.from_bytes(digest, "little"))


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
