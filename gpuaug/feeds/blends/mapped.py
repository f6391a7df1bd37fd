"""A record that also has the fields of a field map, such as caption for json[text]."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.record import IMAGE_EXTENSIONS, Extent, MemberExtent, Record, kind
from gpuaug.samples.member_decoder import MemberDecoder

Field = list[list[str]]  # Alternatives, each a member's name and then the keys to follow in it.
FieldMap = Mapping[str, Field]

_ALTERNATIVE = re.compile(r"[^][]+(\[[^][]+\])*")


def parse_field(text: str) -> Field:
    found = [option.strip() for option in text.split(",")]
    if not all(map(_ALTERNATIVE.fullmatch, found)):
        raise SettingsError(f'{text!r} is not like "jpg", "jpg,png" or "json[a][0]".')
    paths = [option.replace("]", "").split("[") for option in found]
    return [[member.lower(), *keys] for member, *keys in paths]


def _format_field(field: Field) -> str:
    return ",".join(member + "".join(f"[{key}]" for key in keys) for member, *keys in field)


class MappedRecord(Record):
    """A record with the mapped fields as further members, which but for images come decoded.

    A field "image" hides the members that are images, and a field "label" also goes by "cls".
    """

    def __init__(self, record: Record, fields: FieldMap, decoder: MemberDecoder) -> None:
        if "label" in fields:
            fields = {"cls": fields["label"], **fields}
        # For each name, its member's place in `record`, or None if it is worked out.
        places: dict[str, int | None] = {
            name: place
            for place, name in enumerate(record.names)
            if not ("image" in fields and kind(name) in IMAGE_EXTENSIONS)
        }
        places |= dict.fromkeys(fields)
        # An image that is a whole member keeps its place, so that native code can read it.
        image = next((path for path in fields.get("image", ()) if path[0] in record), ())
        if len(image) == 1 and record.names.count(image[0]) == 1:
            places["image"] = record.place(image[0])
        super().__init__(record.shard, record.key, tuple(places), {})
        self._record = record
        self._fields = fields
        self._decoder = decoder
        self._places = list(places.values())
        self._decoded: dict[str, Any] = {}  # By member, which many fields may share.

    @property
    def stored(self) -> Record:
        return self._record

    def place(self, name: str) -> int:
        if name not in self._fields:
            self._record.place(name)  # It refuses a name that comes twice.
        return super().place(name)

    def read(self, member: int) -> Any:
        if (place := self._places[member]) is not None:
            return self._record.read(place)
        field = self.names[member]
        for name, *keys in self._fields[field]:
            if name in self._record:
                if name not in self._decoded:
                    self._decoded[name] = self._decoder.decode(name, self._record[name])
                value = self._decoded[name]
                try:
                    for key in keys:
                        value = value[int(key) if isinstance(value, list) else key]
                except (LookupError, TypeError, ValueError):
                    continue
                if field == "image" and not isinstance(value, bytes):
                    problem = f"has a {type(value).__name__} as its image"
                    raise Fault(problem, "Check the field_map", skippable=False)
                return value
        wanted = _format_field(self._fields[field])
        problem = f"has no {wanted} for the field {field!r}"
        raise Fault(problem, "Check the field_map", skippable=False)

    def head(self, member: int, size: int) -> bytes | None:
        place = self._places[member]
        return None if place is None else self._record.head(place, size)

    def extents(self) -> Sequence[MemberExtent | None]:
        extents = self._record.extents()
        return [None if place is None else extents[place] for place in self._places]

    def seek_index(self, member: int) -> tuple[Extent, bool] | None:
        place = self._places[member]
        return None if place is None else self._record.seek_index(place)

    def lose_seek_index(self) -> None:
        self._record.lose_seek_index()
