"""Takes a record's label, from where the Dataset's `label` says."""

import contextlib
import json
import re
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from gpuaug.core.errors import Fault, SettingsError, blame_function
from gpuaug.core.values.record import PICTURE_EXTENSIONS, Record, kind
from gpuaug.samples.entries import holds_entries
from gpuaug.samples.labels import NO_LABEL, UNLABELLED, whole_number
from gpuaug.samples.member_decoder import MemberDecoder, find, require

Label = str | Callable[[Record], Any] | None

# As "labels", "fine_label", "classId", "label.txt" and "y", but not "num_classes" or "target_url".
LIKELY_LABEL = re.compile(
    r"(?!n(um)?_)(.*[_. -])?"
    r"(labels?|targets?|class(es)?|cls|category)([_ -]?(ids?|idx|index|name))?"
    r"(\.(txt|text|npy|json|id|index))?|y",
    re.IGNORECASE,
)
_REMEMBERED = 256  # Combinations of members' names.
_MAX_LOOKS = 64  # For a likely label, so that data without labels pays only at its start.
_MISSING = "has no label, though other samples have one"
_REMEDIES = 'Give it one, pass label="optional" to give such samples -100, pass label=None'


class LabelReader:
    def __init__(
        self, label: Label, decoder: MemberDecoder, fields: Sequence[str], targets: Sequence[str]
    ) -> None:
        """`fields` and `targets` are the other members that the Dataset takes."""
        named = isinstance(label, str) and label not in ("", "json", "json:")
        if not (named or label is None or callable(label)):
            raise SettingsError(
                'label must be "auto", "optional", the name of a member or column, "json:FIELD", '
                f"None or a function, not {label!r}."
            )
        self._label = label
        self.decoder = decoder
        self._taken = frozenset((*fields, *targets))
        self._targets = targets
        # The dict "1" holds the target "1.boxes".
        self._holders = {name.partition(".")[0] for name in self._taken if "." in name}
        self._found: dict[tuple[str, ...], str | None] = {}  # See `_find_cls`.
        self._auto: _AutoLabel | None = None
        self.member: str | None = None  # The label's member, if the label is a whole member.
        self._is_required = False
        if label in ("auto", "optional"):
            self.member = "cls"
        elif isinstance(label, str) and not label.startswith("json:"):
            self.member = label
            self._is_required = True

    def check_auto_label(
        self, member_names: Callable[[], Iterable[str]] = tuple, *, all_taken: bool = False
    ) -> None:
        """From now on, have label="auto" refuse a missing label, unless the data has none.

        `member_names` is the source's. With `all_taken`, the user gets every member anyway.
        """
        if self._label == "auto":
            self._auto = _AutoLabel(member_names, None if all_taken else self._taken)

    @property
    def has_labels(self) -> bool:
        """Whether the samples have labels. With "auto", only reading one shows that."""
        return self._auto.has_seen_label if self._auto else self._label is not None

    @property
    def needs_label(self) -> bool:
        """Whether a sample without the label's member may be bad, which `read` then decides."""
        return self._is_required or (self._auto is not None and not self._auto.first_unlabelled)

    def read(self, record: Record) -> int:
        """The record's class number, or NO_LABEL. Raises Fault for a bad one."""
        if self._label is None:
            return NO_LABEL
        if callable(self._label):
            try:
                value = self._label(record)
            except Exception as error:
                blame_function("the label function", error)
            if value is None:
                return NO_LABEL
            return self.decoder.label("cls", value, "the label function")
        if self.member is None:
            value = self.decoder.entry(record, self._label, "label")
            field = self._label.removeprefix("json:")
            return self.decoder.label("cls", value, f"the .json field {field!r}")
        required = self._is_required
        if required:
            name: str | None = record.label_member(require(record, self._label, "label"))
        else:
            name = self._find_cls(record)
        if name in record.unlabelled and required:
            problem = f"has {UNLABELLED} as its {name!r}, which means that it has no class"
            raise Fault(problem, _REMEDIES)
        if name is None or name in record.unlabelled:
            if self._auto:
                self._auto.check_unlabelled(record)
            return NO_LABEL
        column = record.aliases.get(name, name)
        holds_target = column in self._holders and holds_entries(record.content(name))
        is_target = name in self._targets or column in self._targets or holds_target
        if is_target and not required:
            return NO_LABEL
        if self._auto:
            self._auto.note_labelled()
        where = f"its {column!r}" if column != name else ""
        return self.decoder.label(name, record[name], where)

    def _find_cls(self, record: Record) -> str | None:
        """The record's .cls member. That is remembered, since a search that fails is slow."""
        if record.names in self._found:
            return self._found[record.names]
        name = find(record, "cls")
        if len(self._found) < _REMEMBERED:
            self._found[record.names] = name
        return name

    def note_labels(self, labels: Sequence[int], record: Callable[[int], Record]) -> None:
        """Check the labels of a run that was read without records. `record` takes a place in it."""
        if not (self._auto and labels):
            return
        if labels.count(NO_LABEL) < len(labels):
            self._auto.note_labelled()
        else:
            self._auto.check_unlabelled_run(record)


class _AutoLabel:
    """Lets a sample lack its label only if all do, and if nothing else in it looks like a label.

    The source says whether it has labels, so the answer does not depend on what was read first.
    It is asked at the first sample without a label, so labelled data never pays for that.
    """

    def __init__(
        self, member_names: Callable[[], Iterable[str]], taken: Collection[str] | None
    ) -> None:
        """`taken` are the members that are fields or targets. It is None if all are delivered."""
        self._member_names = member_names
        self._taken = taken
        self._lock = threading.Lock()
        self._source_has_labels: bool | None = None  # Until it has been asked.
        self.has_seen_label = False
        self.first_unlabelled: tuple[str, str] | None = None  # Its shard and key.
        self._examined: set[tuple[str, ...]] = set()  # Combinations of members' names.
        self._examined_runs = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _AutoLabel, (self._member_names, self._taken)

    def check_unlabelled(self, record: Record) -> None:
        """Raise the sample's Fault if the source has labels."""
        if self._ask_source():
            raise Fault(_MISSING, _REMEDIES)
        self._refuse_likely_label(record)
        self.first_unlabelled = self.first_unlabelled or (record.shard, record.key)
        self._refuse_both()

    def check_unlabelled_run(self, record: Callable[[int], Record]) -> None:
        """Look for a likely label in the first sample of a run that was read without records."""
        if self._taken is not None and self.first_unlabelled and self._examined_runs < _MAX_LOOKS:
            with contextlib.suppress(Fault):  # The run reports a bad sample itself.
                self._refuse_likely_label(record(0))
            self._examined_runs += 1

    def note_labelled(self) -> None:
        self.has_seen_label = True
        self._refuse_both()

    def _ask_source(self) -> bool:
        if self._source_has_labels is None:
            with self._lock:
                if self._source_has_labels is None:
                    self._source_has_labels = "cls" in map(kind, self._member_names())
        return self._source_has_labels

    def _refuse_both(self) -> None:
        """Refuse a mix of samples with and without labels that the source did not foresee.

        A cooker can make one. It is never skipped, since samples without a label may have been
        delivered already.
        """
        if self.has_seen_label and self.first_unlabelled:
            advice = f'{_REMEDIES}. To skip them, pass label="cls" and on_error="skip"'
            raise Fault(_MISSING, advice, skippable=False).at(*self.first_unlabelled)

    def _refuse_likely_label(self, record: Record) -> None:
        """Refuse a record without .cls that has, say, a "category_id" which nobody takes.

        Only the first record with each combination of names is examined.
        """
        taken = self._taken
        if taken is None or record.names in self._examined or len(self._examined) >= _MAX_LOOKS:
            return
        likely = _likely_members(record, taken) or _likely_json_fields(record, taken)
        if choices := " or ".join(filter(None, map(record.label_option, likely[:3]))):
            raise SettingsError(
                f'{record.shard}: label="auto" finds no .cls in sample {record.key!r}. To take '
                f"what looks like its label, pass {choices}. For no labels, pass label=None."
            )
        self._examined.add(record.names)


def _likely_members(record: Record, taken: Collection[str]) -> list[str]:
    has_picture = any(kind(name) in PICTURE_EXTENSIONS for name in record)
    return [
        name
        for place, name in enumerate(record.names)
        if LIKELY_LABEL.fullmatch(name) and name not in taken and name not in record.unlabelled
        # A text's "labels" are its tokens.
        if has_picture or not _is_sequence(record.held.get(place))
    ]


def _is_sequence(value: Any) -> bool:
    return (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0) and len(value) != 1


def _likely_json_fields(record: Record, taken: Collection[str]) -> list[str]:
    if "json" in taken or "json" not in record:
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
        if f"json:{name}" not in taken
    ]
