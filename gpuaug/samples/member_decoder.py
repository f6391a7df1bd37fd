"""Finds a record's member by name, and decodes it as text, JSON, a class number or an array."""

import codecs
import io
import json
import math
import reprlib
from itertools import islice
from typing import Any

import numpy as np

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.record import Raster, Record, kind
from gpuaug.pixels.rgb import Converter
from gpuaug.samples.entries import json_field
from gpuaug.samples.labels import single, whole_number

LISTED = 4  # Members named in a message.
_LISTED_CHOICES = 12  # The same, where the user has to choose among them.
_UTF_8 = "utf-8-sig"  # With or without a byte order mark.


class MemberDecoder:
    """Decodes members for all of a Dataset: its fields, labels, cookers, stores and field maps."""

    def __init__(self, encoding: str | None = None, converter: Converter | None = None) -> None:
        """`converter` is the transform's, for images that are held in memory."""
        self._encoding = _UTF_8 if encoding is None else _checked(encoding)
        self._converter = converter or Converter()

    def plain(self, data: Any) -> Any:
        """A member as users know it: an image that is held in memory is an RGB array."""
        return self._converter.pixels(data) if isinstance(data, Raster) else data

    def member(self, record: Record, name: str) -> Any:
        """A record's member, decoded. Its .json is parsed once, however many take from it."""
        if kind(name) != "json":
            return self.decode(name, record.content(name))
        if name not in record.parsed_json:
            parsed = self.decode(name, record.content(name))
            record.parsed_json = {**record.parsed_json, name: parsed}
        return record.parsed_json[name]

    def entry(self, record: Record, wanted: str, option: str, *, optional: bool = False) -> Any:
        """The value that "json:FIELD" or "MEMBER.KEY" names, for the Dataset's `option`."""
        if wanted.startswith("json:"):
            name, path = require(record, "json", option), wanted.removeprefix("json:")
        else:
            name, _, path = wanted.partition(".")
            if record.lacks_objects and name == "1" and path != "image_id":
                return []  # The images that have objects show a misspelt name.
        return json_field(self.member(record, name), path, option, name, optional=optional)

    def decode(self, name: str, data: Any) -> Any:
        if not isinstance(data, bytes) and name != "cls":  # The source has it decoded.
            return self.plain(data)
        extension = kind(name)
        if extension == "cls":
            return self.label(name, data)
        try:
            match extension:
                case "txt" | "text" | "caption":
                    return self.text(name, data)
                case "json":
                    return json.loads(data if self._encoding == _UTF_8 else self.text(name, data))
                case "npy":
                    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        except Fault:
            raise
        except UnicodeError as error:
            raise self._undecodable(name, error) from error
        except Exception as error:  # A damaged .npy header raises many kinds.
            raise Fault(f"has a .{name} member that cannot be read ({error})") from error
        return data

    def text(self, name: str, data: bytes) -> str:
        try:
            return data.decode(self._encoding)
        except UnicodeError as error:
            raise self._undecodable(name, error) from error

    def label(self, name: str, data: Any, where: str = "") -> int:
        """The class number that a member holds. `where` names any other origin, for an error."""
        if isinstance(data, bytes):
            if len(data) < 19 and data.rstrip(b"\r\n").isdigit():  # It fits 64 bits.
                return int(data)
            is_text = kind(name) not in ("json", "npy")
            data = self.text(name, data) if is_text else self.decode(name, data)
        return _class_number(data, where or f".{name}")

    def _undecodable(self, name: str, error: UnicodeError) -> Fault:
        tried = "UTF-8" if self._encoding == _UTF_8 else self._encoding
        return Fault(
            f"has a .{name} member that cannot be read as {tried} ({error})",
            'Name its encoding, as encoding="cp1252", "gbk" or "utf-16" does',
        )


def find(record: Record, wanted: str) -> str | None:
    """The first of the names in "a;b" that the record has. "cls" also finds "v2.cls"."""
    if wanted in record:
        return wanted
    choices = [choice.strip(". ").lower() for choice in wanted.split(";")]
    for choice in choices:
        if choice in record:
            return choice
    found = [name for name in record if name.endswith(tuple(f".{choice}" for choice in choices))]
    if len(found) > 1:
        problem = f"has several .{wanted} members ({listed(found)})"
        raise Fault(problem, "Ask for one by its whole name, or rename the files", skippable=False)
    return found[0] if found else None


def require(record: Record, wanted: str, option: str) -> str:
    """`find`, for a member that the Dataset's `option` asks for. Raises Fault without it."""
    name = find(record, wanted)
    if name is None:
        if known := record.why_missing(wanted):
            raise known
        problem = f"has no .{wanted} member, only {listed(record, _LISTED_CHOICES)}"
        raise Fault(problem, f"Correct {option}=, or add the member", skippable=False)
    return name


def listed(names: Record | list[str], most: int = LISTED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f".{name}" for name in islice(names, most)) + more


def _checked(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise SettingsError(
            f'encoding must name a text encoding, as "gbk" or "utf-8", not {encoding!r}.'
        ) from None
    return _UTF_8 if codecs.lookup(encoding).name in ("utf-8", _UTF_8) else encoding


def _class_number(value: Any, where: str) -> int:
    if (number := whole_number(value)) is not None:
        return number
    value = single(value)
    problem = f"has the label {reprlib.repr(value)} from {where}, which is not a whole number"
    if _is_another_kind(value):
        advice = "Convert it with a function as label=, or pass label=None and take it as a field"
        raise Fault(problem, advice, skippable=False)
    raise Fault(f"{problem} of 64 bits", "Correct it, convert it with a function as label=")


def _is_another_kind(label: Any) -> bool:
    """Whether it is a name, a score or a list, as the other samples' labels will be too."""
    if isinstance(label, str):
        return label[:1].isalpha() and label.strip().lower() != "nan"
    if isinstance(label, float):
        return math.isfinite(label)
    return not (label is None or isinstance(label, int))
