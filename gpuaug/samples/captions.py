"""A field that is a sample's caption, without which the sample is a bad one."""

import reprlib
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
            problem = f"has no caption: no .{wanted} member, only {listed(record)}"
            raise record.why_missing(wanted) or Fault(problem, _ADVICE)
        value = decoder.member(record, name)
        if in_json:
            return _first_text(value, self.removeprefix("json:"))
        text = decoder.text(name, value) if isinstance(value, bytes) else value
        if not (isinstance(text, str) and text.strip()):
            raise Fault(f"has no caption: its .{name} is {reprlib.repr(text)}", _ADVICE)
        return text


def _first_text(document: Any, fields: str) -> str:
    for field in fields.split(";"):
        value = json_field(document, field.strip(), "caption", optional=True)
        if isinstance(value, str) and value.strip():
            return value.strip()
    problem = f"has no caption: no text as {fields!r} in its .json"
    if value is not None:
        problem += f", but {reprlib.repr(value)}"
    elif isinstance(document, dict):
        texts = [name for name, own in document.items() if isinstance(own, str)]
        problem += f", only as {reprlib.repr(texts)}" if texts else ""
    raise Fault(problem, _ADVICE)
