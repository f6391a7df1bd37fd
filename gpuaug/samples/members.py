"""Says which members of a record are a Dataset's image, label, fields and targets."""

import copy
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from PIL import Image

from gpuaug.core.errors import NEEDS_CLIP, Fault, SettingsError
from gpuaug.core.values.record import (
    IMAGE_EXTENSIONS,
    ITEM_IMAGE_NAMES,
    ITEM_LABEL_NAMES,
    JPEG_START,
    VIDEO_EXTENSIONS,
    Record,
    kind,
)
from gpuaug.core.values.runs import IMAGE, LABEL
from gpuaug.samples.captions import Caption
from gpuaug.samples.entries import is_entry
from gpuaug.samples.label_reader import Label, LabelReader
from gpuaug.samples.member_decoder import LISTED, MemberDecoder, find, listed, require

_REMEMBERED = 256  # Combinations of members' names.
_NUMBER = re.compile("([0-9]+)")
_MAGIC = JPEG_START, b"\x89PNG"  # How JPEG and PNG files begin.


class Members:
    """Which members a Dataset takes of each sample, by its `image`, `label` and `fields`."""

    def __init__(
        self,
        image: str | Sequence[str] | None,
        label: Label,
        fields: str | Sequence[str],
        videos: bool = False,
        decoder: MemberDecoder | None = None,
        targets: Sequence[str] = (),
    ) -> None:
        """With `videos`, the image is a video. The members of `targets` are never the image."""
        names = [fields] if isinstance(fields, str) else fields
        if not isinstance(names, Sequence) or not all(map(is_name, names)):
            raise SettingsError(
                f'fields must name members or "json:FIELD", as ("txt", "json:url"), not {fields!r}.'
            )
        # The names and patterns of a sample's images, if it may have several or none.
        self.several = _several(image)
        self._image = image if isinstance(image, str) and not self.several else None
        self._videos = videos
        self._targets = [name for name in targets if not name.startswith("json:")]
        self._decoder = decoder or MemberDecoder()
        self._places: dict[tuple[str, ...], int] = {}
        # Until some sample has had an image, a missing one is probably due to a wrong setting.
        # The error then does not advise skipping, which would skip every sample.
        self._found_image = False
        self.names = tuple(names)  # Of the fields.
        self.labels = LabelReader(label, self._decoder, names, targets)
        # Whether the label is the source's class number, which the source's `classes` name.
        self.label_is_class = label in ("auto", "optional", "cls", *ITEM_LABEL_NAMES)
        # Whether an image and a class number are all that is taken, which needs no record.
        self.plain = (label is None or self.labels.member is not None) and not (
            names or videos or targets or self.several
        )

    def with_decoder(self, decoder: MemberDecoder) -> "Members":
        """A copy for a new transform. It shares what has been learned about the labels."""
        members = copy.copy(self)
        members.labels = copy.copy(self.labels)
        members._decoder = members.labels.decoder = decoder
        return members

    def role(self, name: str) -> int:
        """IMAGE, LABEL, both or 0: what a member of this name is, if no other competes with it."""
        alone = Record("", "", (name,), {})
        image = find(alone, self._image) if self._image else self._images_in(alone)
        if image:
            self._found_image = True
        label = self.labels.member and find(alone, self.labels.member)
        return (IMAGE if image else 0) | (LABEL if label else 0)

    def image(self, record: Record) -> int:
        """Which member holds the image. That depends on the names alone, which mostly recur."""
        place = self._places.get(record.names)
        if place is None:
            place = record.place(self._image_name(record))
            self._found_image = True
            if len(self._places) < _REMEMBERED:
                self._places[record.names] = place
        return place

    def images(self, record: Record) -> list[int]:
        """The members that hold a sample's images, in their order, if it may have `several`."""
        found = [_matches(record, wanted) for wanted in self.several]
        names = dict.fromkeys(record.aliases.get(name, name) for own in found for name in own)
        # A sample may lack images. One that has others in their stead shows a slip in `image`.
        others = [n for n in record if n not in names and n not in record.aliases]
        others = [name for name in others if _holds_images(record, name)]
        if all(found):
            others = _in_series(others, names) if "*" in "".join(self.several) else []
        if others:
            fields = [find(record, name) for name in self.names]
            if left_out := [name for name in others if name not in fields]:
                wanted = ", ".join(map(repr, self.several))
                raise Fault(
                    f"has images that {wanted} would leave out: {listed(left_out)}",
                    'Name those in image=, as "*.jpg;*.png" or ["photos"], or else in fields=',
                    skippable=False,
                )
        return [record.place(name) for name in names]

    def _image_name(self, record: Record) -> str:
        if self._image is not None:
            return require(record, self._image, "image")
        videos = [name for name in record if kind(name) in VIDEO_EXTENSIONS]
        images = self._images_in(record)
        noun = "video" if self._videos else "image"
        found = images
        if self._videos:  # InMemory calls whatever it holds "image".
            # An AVI beside another video is the original from which that was converted.
            converted = [name for name in videos if kind(name) != "avi"]
            found = converted or videos or [name for name in images if name == "image"]
        if len(found) == 1 or (record.image_is_first and record.names[0] in found):
            return found[0]
        if found:
            problem = f"has several {noun}s ({listed(found)}), since a key ends at the first dot"
            choose = f', or choose one with image="{found[0]}"' if len(found) <= LISTED else ""
            if choose and not self._videos:  # Very many are samples whose names have a dot.
                choose += ', or take all with image="*" and layout=gpuaug.Patches(...)'
            raise Fault(problem, f"Rename the files{choose}", skippable=False)
        if self._targets and (named := [name for name in ITEM_IMAGE_NAMES if name in record]):
            return named[0]  # A target that is named like an image has hidden it.
        if videos:
            raise Fault(f"has no image, but a video (.{videos[0]})", NEEDS_CLIP, skippable=False)
        advice = (
            "Give a sample's files one folder and stem, name its member with image= (False "
            "for none)"
        )
        if self._videos:
            advice = f"Convert any other kind of video to MP4, WebM or AVI. {advice}"
            if images:
                advice = f"To read images, leave out clip=. {advice}"
        raise Fault(f"has no {noun}, only {listed(record)}", advice, skippable=self._found_image)

    def _images_in(self, record: Record) -> list[str]:
        taken = [find(record, name) for name in self._targets]
        return [name for name in record if kind(name) in IMAGE_EXTENSIONS and name not in taken]

    def fields(self, record: Record) -> list[Any]:
        return [self.field(record, name) for name in self.names]

    def field(self, record: Record, wanted: str) -> Any:
        """The value of a field, which names a member, "MEMBER.KEY" or "json:FIELD"."""
        if isinstance(wanted, Caption):
            return wanted.read(record, self._decoder)
        if is_entry(record, wanted):
            return self._decoder.entry(record, wanted, "fields")
        return self._decoder.member(record, require(record, wanted, "fields"))

    def target(self, record: Record, wanted: str, *, is_picture: bool) -> Any:
        """The value of a target, which names a member, "MEMBER.KEY" or "json:FIELD".

        Bytes that are no JSON or array are text, unless `is_picture`.
        """
        if is_entry(record, wanted):
            return self._decoder.entry(record, wanted, "targets")
        name = require(record, wanted, "targets")
        content = record.content(name)
        is_flat = getattr(content, "ndim", 0) == 1 and len(content)  # Else a stack of no masks.
        if is_picture and (isinstance(content, Mapping) or is_flat):
            # An encoded file, in Hugging Face's mapping or a flat array. `read` gives its bytes.
            return record.read(record.place(name))
        if isinstance(content, Mapping):
            problem = f"has a dict as its {name!r}, with {reprlib.repr(list(content))}"
            raise Fault(problem, f'Name one entry, as "{name}.KEY"', skippable=False)
        if not isinstance(content, bytes):
            return content
        if kind(name) in ("json", "npy"):
            return self._decoder.member(record, name)
        return content if is_picture else self._decoder.text(name, content)

    def crowds(self, record: Record, boxes: str) -> Any:
        """COCO's "iscrowd" beside the target `boxes`, for each box. None if there is none."""
        wanted = re.sub("[^:.]*$", "iscrowd", boxes, count=1)
        if is_entry(record, wanted):
            marks = self._decoder.entry(record, wanted, "targets", optional=True)
        else:
            marks = self.target(record, wanted, is_picture=False) if wanted in record else None
        return [mark or 0 for mark in marks] if isinstance(marks, list) else marks


def is_name(name: object) -> bool:
    """Whether it can name a member, or a field of the JSON."""
    return isinstance(name, str) and name not in ("", "json:")


def _several(image: object) -> tuple[str, ...]:
    """The entries of an `image` that is a list or a pattern. Any other has none."""
    is_list = isinstance(image, list | tuple)
    entries = tuple(image) if isinstance(image, list | tuple) else (image,)
    names = tuple(entry for entry in entries if isinstance(entry, str) and entry)
    if image is not None and not (names and names == entries):
        raise SettingsError(
            'image must name a member, as "jpg" or "jpg;png", or several, as "*.jpg" or '
            f'["left.jpg", "right.jpg"], not {image!r}.'
        )
    return names if is_list or (names and "*" in names[0]) else ()


def _matches(record: Record, wanted: str) -> list[str]:
    """The members that one entry of `image` finds. "*.jpg" finds jpg, 2.jpg and then 10.jpg."""
    if "*" not in wanted:
        name = find(record, wanted)
        return [name] if name else []
    if wanted == "*":
        found = [name for name in record if _is_named_as_image(name)]
    else:
        patterns = [pattern.strip().lower() for pattern in wanted.split(";")]
        found = [
            name
            for name in record
            if any(fnmatchcase(form.lower(), p) for p in patterns for form in (name, f".{name}"))
        ]
    return sorted(found, key=_natural_order)


def _is_named_as_image(name: str) -> bool:
    return kind(name) in IMAGE_EXTENSIONS or name == "images"


def _holds_images(record: Record, name: str) -> bool:
    """Whether a member's name or its Python value shows images, without any reading."""
    value = record.held.get(record.place(name), b"")
    if isinstance(value, list | tuple):
        value = value[0] if value else None
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:  # Hugging Face's file.
        value = value["bytes"]
    if isinstance(value, Image.Image) or (isinstance(value, bytes) and value.startswith(_MAGIC)):
        return True
    return value is not None and _is_named_as_image(name)


def _in_series(others: list[str], names: Iterable[str]) -> list[str]:
    """Those that go on with the numbers of `names`: 1.png beside 0.jpg, but not 0.png or m.png."""
    stems = {_stem(name) for name in names}
    series = {_NUMBER.sub("0", stem) for stem in stems}
    return [n for n in others if _stem(n) not in stems and _NUMBER.sub("0", _stem(n)) in series]


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if kind(name) in IMAGE_EXTENSIONS else name


def _natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A key that orders names without their extensions, and the numbers in them by value."""
    parts = _NUMBER.split(_stem(name))
    numbers = [part.lstrip("0") for part in parts]
    return [(len(numbers[i]), numbers[i]) if i % 2 else (0, p) for i, p in enumerate(parts)], name
