"""Takes the image, the label and the other fields out of a record."""

import codecs
import io
import json
import re
import reprlib
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np

from gpuaug.core.entries import IMAGE, LABEL
from gpuaug.core.errors import NEEDS_CLIP, Fault, SettingsError, blame_function
from gpuaug.core.record import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, Record, kind

NO_LABEL = -100  # What cross_entropy ignores.

Label = str | Callable[[Record], Any] | None

_REMEMBERED = 256  # Combinations of members' names.
_LISTED = 4  # Members named in a message.
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d{1,3})?")
# Around a number: white space, quotes, and the end marks of C strings and of DOS files.
_TRIM = " \t\r\n\xa0\ufeff\"'\0\x1a"
_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16's, with which it begins.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


class Members:
    """Which members a Dataset takes of each sample, by its `image`, `label` and `fields`."""

    def __init__(
        self, image: str | None, label: Label, fields: str | Sequence[str], videos: bool = False
    ) -> None:
        """With `videos`, the image is a video."""
        named = isinstance(label, str) and re.fullmatch("auto|cls|json:.+", label)
        if not (named or label is None or callable(label)):
            raise SettingsError(
                f'label must be "auto", "cls", "json:FIELD", None or a function, not {label!r}.'
            )
        names = [fields] if isinstance(fields, str) else fields
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise SettingsError(f'fields must name members, as ("txt", "json"), not {fields!r}.')
        if not (image is None or (isinstance(image, str) and image)):
            raise SettingsError(f'image must name a member, as "jpg" or "jpg;png", not {image!r}.')
        self._image = image
        self._label = label
        self.names = tuple(names)
        self._videos = videos
        self._places: dict[tuple[str, ...], int] = {}
        self.needs_label = label == "cls"
        # Whether an image and a class number are all that is taken, which needs no record.
        self.plain = label in ("auto", "cls", None) and not names and not videos

    def role(self, name: str) -> int:
        """What a member of this name is for, in a sample where no other competes with it."""
        alone = Record("", "", (name,), {})
        image = _find(alone, self._image) if self._image else kind(name) in IMAGE_EXTENSIONS
        label = self._label is not None and _find(alone, "cls")
        return (IMAGE if image else 0) | (LABEL if label else 0)

    def image(self, record: Record) -> int:
        """Which member holds the image. That depends on the names alone, which mostly recur."""
        place = self._places.get(record.names)
        if place is None:
            place = record.place(self._image_name(record))
            if len(self._places) < _REMEMBERED:
                self._places[record.names] = place
        return place

    def _image_name(self, record: Record) -> str:
        if self._image is not None:
            return _require(record, self._image)
        videos = [name for name in record if kind(name) in VIDEO_EXTENSIONS]
        images = [name for name in record if kind(name) in IMAGE_EXTENSIONS]
        noun = "video" if self._videos else "image"
        found = images
        if self._videos:  # InMemory calls whatever it holds "image".
            found = videos or [name for name in images if name == "image"]
        if len(found) == 1:
            return found[0]
        if found:
            problem = f"has several {noun}s ({_listed(found)}), since a key ends at the first dot"
            choose = f', choose one with image="{found[0]}"' if len(found) <= _LISTED else ""
            raise Fault(problem, f"Rename the files{choose}")
        if videos:
            raise Fault(f"has no image, but a video (.{videos[0]})", NEEDS_CLIP)
        advice = (
            "Give a sample's files one folder and stem, name its member with image= (False "
            "for none)"
        )
        if self._videos:
            advice = f"Convert any other kind of video to MP4 or WebM. {advice}"
        raise Fault(f"has no {noun}, only {_listed(record)}", advice)

    def label(self, record: Record) -> int:
        if self._label is None:
            return NO_LABEL
        if callable(self._label):
            try:
                value = self._label(record)
            except Exception as error:
                blame_function("the label function", error)
            return NO_LABEL if value is None else _integer(value, "the label function")
        if self._label.startswith("json:"):
            document = _decode(record, _require(record, "json"))
            return _json_label(document, self._label.removeprefix("json:"))
        name = _find(record, "cls") if self._label == "auto" else _require(record, "cls")
        return NO_LABEL if name is None else _integer(record[name], f".{name}")

    def fields(self, record: Record) -> list[Any]:
        return [_decode(record, _require(record, name)) for name in self.names]


def _find(record: Record, wanted: str) -> str | None:
    """The first of the names in "a;b" that the record has. "cls" also finds "v2.cls"."""
    if wanted in record.names:
        return wanted
    choices = [choice.strip(". ").lower() for choice in wanted.split(";")]
    for choice in choices:
        if choice in record:
            return choice
    found = [name for name in record if name.endswith(tuple(f".{choice}" for choice in choices))]
    if len(found) > 1:
        raise Fault(f"has several .{wanted} members ({_listed(found)})", "Rename the files")
    return found[0] if found else None


def _require(record: Record, wanted: str) -> str:
    name = _find(record, wanted)
    if name is None:
        raise Fault(f"has no .{wanted} member, only {_listed(record)}", "Add the member")
    return name


def _listed(names: Record | list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(f".{name}" for name in islice(names, _LISTED)) + more


def _decode(record: Record, name: str) -> Any:
    return by_extension(name, record[name])


def by_extension(name: str, data: Any) -> Any:
    """A member's decoded value."""
    if not isinstance(data, bytes) and name != "cls":  # The source has it decoded.
        return data
    try:
        match kind(name):
            case "txt" | "text" | "caption":
                return _text(data)
            case "json":
                return json.loads(_text(data))
            case "cls":
                return _integer(data, f".{name}")
            case "npy":
                return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, RecursionError, MemoryError) as error:
        raise Fault(f"has a .{name} member that cannot be read ({error})") from error
    return data


def _text(data: bytes) -> str:
    """UTF-8, unless a byte order mark says otherwise. What is not UTF-8 is read as Windows-1252."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def _json_label(document: Any, field: str) -> int:
    """`field` is a key, or a path of keys joined by dots."""
    value = document
    for part in [field] if isinstance(value, dict) and field in value else field.split("."):
        if not isinstance(value, dict) or part not in value:
            has = reprlib.repr(list(value) if isinstance(value, dict) else value)
            raise Fault(f"has no field {field!r} in its .json, only {has}", "Check label=")
        value = value[part]
    return _integer(value, f"the .json field {field!r}")


def _integer(value: Any, where: str) -> int:
    """A whole number however it is written: 7, "007", "7.0" or numpy's "7.000e+00"."""
    if isinstance(value, bytes):
        if value.isdigit() and len(value) < 19:  # It fits 64 bits.
            return int(value)
        try:
            value = _text(value)
        except UnicodeDecodeError:
            value = repr(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    text = str(int(value) if isinstance(value, bool) else value).strip(_TRIM)
    if _NUMBER.fullmatch(text):
        number = Decimal(text)
        if abs(number) < 2**63 and number == int(number):
            return int(number)
    raise Fault(
        f"has the label {reprlib.repr(value)} from {where}, which is not a whole number",
        "Correct it, convert it with a function as label=",
    )
