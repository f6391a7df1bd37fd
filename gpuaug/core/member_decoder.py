"""Decodes a member by its extension: text, JSON, a class number or an array."""

import codecs
import io
import json
import math
import reprlib
from typing import Any, Protocol

import numpy as np

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.labels import single, whole_number
from gpuaug.core.once import Once
from gpuaug.core.raster import Raster
from gpuaug.core.record import kind
from gpuaug.core.rgb import Converter

_MAX_SHOWN_BYTES = 1000
_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16's, with which it begins.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


class Sample(Protocol):
    """Whatever names a sample in a message."""

    shard: str
    key: str


class MemberDecoder:
    """A Dataset has one, for its fields, labels, cookers, stores and field maps."""

    def __init__(self, encoding: str | None = None) -> None:
        if encoding is not None:
            try:
                "a".encode(encoding)
            except (LookupError, TypeError, ValueError):
                raise SettingsError(
                    f'encoding must name a text encoding, as "gbk" or "utf-8", not {encoding!r}.'
                ) from None
        self._encoding = encoding
        self._fallback = Once()
        self.converter = Converter()  # The Dataset sets that of its transform.

    def plain(self, data: Any) -> Any:
        """A member as users know it: an image that is held in memory is an RGB array."""
        return self.converter.pixels(data) if isinstance(data, Raster) else data

    def decode(self, sample: Sample, name: str, data: Any) -> Any:
        if not isinstance(data, bytes) and name != "cls":  # The source has it decoded.
            return self.plain(data)
        extension = kind(name)
        if extension == "cls":
            return self.label(sample, name, data)
        try:
            match extension:
                case "txt" | "text" | "caption":
                    return self.text(sample, name, data)
                case "json":
                    return json.loads(self.text(sample, name, data))
                case "npy":
                    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        except Fault:
            raise
        except Exception as error:  # A damaged .npy header raises many kinds.
            raise Fault(f"has a .{name} member that cannot be read ({error})") from error
        return data

    def text(self, sample: Sample, name: str, data: bytes) -> str:
        try:
            return self._text(sample, name, data)
        except UnicodeError as error:
            tried = self._encoding or "UTF-8 or Windows-1252"
            raise Fault(
                f"has a .{name} member that cannot be read as {tried} ({error})",
                "Repair it, name the right encoding with encoding=",
            ) from error

    def label(self, sample: Sample, name: str, data: Any, where: str = "") -> int:
        """The class number that a member holds. `where` names any other origin, for an error."""
        if isinstance(data, bytes):
            if len(data) < 19 and data.rstrip(b"\r\n").isdigit():  # It fits 64 bits.
                return int(data)
            if kind(name) in ("json", "npy"):
                data = self.decode(sample, name, data)
            else:
                try:
                    data = self._text(sample, name, data)
                except UnicodeError:
                    data = repr(data[:_MAX_SHOWN_BYTES])
        return _class_number(data, where or f".{name}")

    def _text(self, sample: Sample, name: str, data: bytes) -> str:
        for mark, encoding in _BYTE_ORDER_MARKS:
            if data.startswith(mark):
                return data.decode(encoding)
        if self._encoding:
            return data.decode(self._encoding)
        try:
            return data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252")
        if not self._fallback.said:
            self._fallback.warn(
                f"{sample.shard}: the .{name} of sample {sample.key!r} is not UTF-8, so it is read "
                f"as Windows-1252, as is any other such text: {reprlib.repr(text)}. If that is "
                'wrong, name the encoding, as encoding="gbk" does.'
            )
        return text


def _class_number(value: Any, where: str) -> int:
    if (number := whole_number(value)) is not None:
        return number
    value = single(value)
    try:
        shown = reprlib.repr(value)
    except (ValueError, RecursionError):  # Python prints no integer of over 4,300 digits.
        shown = "(too long to show)"
    problem = f"has the label {shown} from {where}, which is not a whole number"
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
