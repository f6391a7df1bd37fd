"""A field that is a sample's caption, without which the sample is a bad one."""

import reprlib
from contextlib import suppress
from typing import Any

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import Record
from gpuaug.samples.entries import json_field
from gpuaug.samples.member_decoder import MemberDecoder, find, listed

_ADVICE = 'Give it one, say where captions are with caption="txt" or "json:FIELD"'


class Caption(str):
    """A name for `fields` whose value must be text, and not blank.

    It names a member or "json:FIELD". Of "txt;caption" the first member that is there counts, and
    of "json:long;short" the first field that has text.
    """

    __slots__ = ()

    def read(self, record: Record, decoder: MemberDecoder) -> str:
        in_json = self.startswith("json:")
        wanted = "json" if in_json else self
        name = find(record, wanted)
        if name is None:
            raise Fault(f"has no caption: no .{wanted} member, only {listed(record)}", _ADVICE)
        value = decoder.member(record, name)
        if in_json:
            return self._in_document(value)
        text = decoder.text(name, value) if isinstance(value, bytes) else value
        if not (isinstance(text, str) and text.strip()):
            raise Fault(f"has no caption: its .{name} is {reprlib.repr(text)}", _ADVICE)
        return text

    def _in_document(self, document: Any) -> str:
        found = {}
        fields = self.removeprefix("json:")
        for field in map(str.strip, fields.split(";")):
            with suppress(Fault):  # It lacks this field.
                found[field] = json_field(document, field, "caption")
        for value in found.values():
            if isinstance(value, str) and value.strip():
                return value.strip()
        if found:
            raise Fault(f"has no caption: its .json has {reprlib.repr(found)}", _ADVICE)
        has = reprlib.repr(list(document) if isinstance(document, dict) else document)
        raise Fault(f"has no caption: no field {fields!r} in its .json, only {has}", _ADVICE)
