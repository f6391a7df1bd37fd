"""Refuses a column that looks like the label, where `label="auto"` has found none."""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.values.record import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, Record, kind
from gpuaug.samples.labels import whole_number

# As "labels", "fine_label", "classId", "label.txt" and "y", but not "num_classes" or "target_url".
LIKELY_LABEL = re.compile(
    r"(?!n(um)?_)(.*[_. -])?"
    r"(labels?|targets?|class(es)?|cls|category)([_ -]?(ids?|idx|index|name))?"
    r"(\.(txt|text|npy|json|id|index))?|y",
    re.IGNORECASE,
)
_PICTURES = IMAGE_EXTENSIONS | VIDEO_EXTENSIONS
_MAX_LOOKS = 64  # So that data which has no labels pays for this only at its start.


class MissedLabels:
    def __init__(self, fields: Collection[str]) -> None:
        """What is among the `fields` has not been missed."""
        self._fields = frozenset(fields)
        self._seen: set[tuple[str, ...]] = set()
        self._reads = 0

    def look_at(self, record: Record) -> None:
        """It has no label. Only the first with each combination of names is examined."""
        if record.names in self._seen or len(self._seen) >= _MAX_LOOKS:
            return
        if likely := self._columns(record) or self._json_fields(record):
            choices = " or ".join(f'label="{name}"' for name in likely[:3])
            raise SettingsError(
                f'{record.shard}: label="auto" finds no .cls in sample {record.key!r}. To take '
                f"what looks like its label, pass {choices}. For no labels, pass label=None."
            )
        self._seen.add(record.names)

    def look_up(self, record: Callable[[int], Record]) -> None:
        """The same for the first sample of a run that was read without records."""
        if self._reads < _MAX_LOOKS:
            with contextlib.suppress(Fault):  # It is the run's to report.
                self.look_at(record(0))
            self._reads += 1

    def _json_fields(self, record: Record) -> list[str]:
        if "json" in self._fields:
            return []
        return [name for name in _likely_in_json(record) if name not in self._fields]

    def _columns(self, record: Record) -> list[str]:
        has_picture = any(kind(name) in _PICTURES for name in record)
        return [
            name
            for place, name in enumerate(record.names)
            if LIKELY_LABEL.fullmatch(name) and name not in self._fields
            if name not in record.unlabelled
            # A text's "labels" are its tokens.
            if has_picture or not _is_sequence(record.held.get(place))
        ]


def _is_sequence(value: Any) -> bool:
    return (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0) and len(value) != 1


def _likely_in_json(record: Record) -> list[str]:
    if "json" not in record:
        return []
    try:
        document = record["json"]
        if isinstance(document, bytes):
            document = json.loads(document)
    except (Fault, ValueError, RecursionError):  # Nobody has asked for this member.
        return []
    if not isinstance(document, Mapping):
        return []
    return [
        f"json:{name}"
        for name, value in document.items()
        if LIKELY_LABEL.fullmatch(str(name)) and not (name == "y" and "x" in document)  # A point.
        if not isinstance(value, list) and whole_number(value) is not None
    ]
