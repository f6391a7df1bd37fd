"""Takes the image, the label and the other fields out of a record."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from gpuaug.core.errors import NEEDS_CLIP, Fault, SettingsError, blame_function
from gpuaug.core.values.record import (
    IMAGE_EXTENSIONS,
    ITEM_IMAGE_NAMES,
    ITEM_LABEL_NAMES,
    VIDEO_EXTENSIONS,
    Record,
    kind,
)
from gpuaug.core.values.runs import IMAGE, LABEL
from gpuaug.samples.auto_label import REMEDIES, AutoLabel
from gpuaug.samples.labels import UNLABELLED
from gpuaug.samples.member_decoder import MemberDecoder

NO_LABEL = -100  # What cross_entropy ignores.

Label = str | Callable[[Record], Any] | None

_REMEMBERED = 256  # Combinations of members' names.
_LISTED = 4  # Members named in a message.
_LISTED_CHOICES = 12  # The same, where the user has to choose among them.


class Members:
    """Which members a Dataset takes of each sample, by its `image`, `label` and `fields`."""

    def __init__(
        self,
        image: str | None,
        label: Label,
        fields: str | Sequence[str],
        videos: bool = False,
        decoder: MemberDecoder | None = None,
        targets: Sequence[str] = (),
    ) -> None:
        """With `videos`, the image is a video. The members of `targets` are never the image."""
        named = isinstance(label, str) and label not in ("", "json", "json:")
        if not (named or label is None or callable(label)):
            raise SettingsError(
                'label must be "auto", "optional", the name of a member or column, "json:FIELD", '
                f"None or a function, not {label!r}."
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
        self._targets = [name for name in targets if not name.startswith("json:")]
        # The dict "1" holds the target "1.boxes".
        self._target_holders = {name.partition(".")[0] for name in self._targets}
        self._places: dict[tuple[str, ...], int] = {}
        self._cls_names: dict[tuple[str, ...], str | None] = {}
        self._found_image = False  # In any sample so far, so that not all would fail.
        self._decoder = decoder or MemberDecoder()
        self._taken = frozenset((*self.names, *targets))
        self._auto: AutoLabel | None = None
        self._label_member: str | None = None  # Where the label is a whole member.
        self._requires_label = False
        if label in ("auto", "optional"):
            self._label_member = "cls"
        elif isinstance(label, str) and not label.startswith("json:"):
            self._label_member = label
            self._requires_label = True
        # Whether an image and a class number are all that is taken, which needs no record.
        self.plain = (label is None or self._label_member is not None) and not (
            names or videos or targets
        )

    def check_auto_label(
        self, member_names: Callable[[], Iterable[str]] = tuple, *, all_taken: bool = False
    ) -> None:
        """From now on, have label="auto" refuse a missing label, unless the data has none.

        `member_names` is the source's. With `all_taken`, the user gets every member anyway.
        """
        if self._label == "auto":
            taken = None if all_taken else self._taken
            self._auto = AutoLabel(member_names, taken)

    @property
    def label_is_class(self) -> bool:
        """Whether the label is the source's class number, which the source's `classes` name."""
        return self._label in ("auto", "optional", "cls", *ITEM_LABEL_NAMES)

    @property
    def needs_label(self) -> bool:
        """Whether a sample without the label's member may be bad, which `label` decides."""
        return self._requires_label or (self._auto is not None and not self._auto.found_none)

    def role(self, name: str) -> int:
        """What a member of this name is for, in a sample where no other competes with it."""
        alone = Record("", "", (name,), {})
        image = _find(alone, self._image) if self._image else self._images_in(alone)
        if image:
            self._found_image = True
        label = self._label_member and _find(alone, self._label_member)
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

    def _image_name(self, record: Record) -> str:
        if self._image is not None:
            return _require(record, self._image, "image")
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
            problem = f"has several {noun}s ({_listed(found)}), since a key ends at the first dot"
            choose = f', or choose one with image="{found[0]}"' if len(found) <= _LISTED else ""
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
        raise Fault(f"has no {noun}, only {_listed(record)}", advice, skippable=self._found_image)

    def _images_in(self, record: Record) -> list[str]:
        taken = [_find(record, name) for name in self._targets]
        return [name for name in record if kind(name) in IMAGE_EXTENSIONS and name not in taken]

    def label(self, record: Record) -> int:
        if self._label is None:
            return NO_LABEL
        if callable(self._label):
            try:
                value = self._label(record)
            except Exception as error:
                blame_function("the label function", error)
            if value is None:
                return NO_LABEL
            return self._decoder.label("cls", value, "the label function")
        if self._label_member is None:
            document = self._decode(record, _require(record, "json", "label"))
            field = self._label.removeprefix("json:")
            value = _json_field(document, field, "label")
            return self._decoder.label("cls", value, f"the .json field {field!r}")
        required = self._requires_label
        name = _require(record, self._label, "label") if required else self._find_cls(record)
        if name in record.unlabelled and required:
            problem = f"has {UNLABELLED} as its {name!r}, which means that it has no class"
            raise Fault(problem, REMEDIES)
        if name is None or name in record.unlabelled:
            if self._auto:
                self._auto.check_unlabelled(record)
            return NO_LABEL
        column = record.aliases.get(name, name)
        holds_target = column in self._target_holders and isinstance(record.content(name), dict)
        is_target = name in self._targets or column in self._targets or holds_target
        if is_target and not required:
            return NO_LABEL
        if self._auto:
            self._auto.note_labelled()
        where = f"its {column!r}" if column != name else ""
        return self._decoder.label(name, record[name], where)

    def _find_cls(self, record: Record) -> str | None:
        """The result is remembered, since the search for a member that is not there is slow."""
        if record.names in self._cls_names:
            return self._cls_names[record.names]
        name = _find(record, "cls")
        if len(self._cls_names) < _REMEMBERED:
            self._cls_names[record.names] = name
        return name

    def note_labels(self, labels: Sequence[int], record: Callable[[int], Record]) -> None:
        """Of a run that was read without `label`. `record` takes a place in the run."""
        if not (self._auto and labels):
            return
        if labels.count(NO_LABEL) < len(labels):
            self._auto.note_labelled()
        else:
            self._auto.look_up(record)

    def fields(self, record: Record) -> list[Any]:
        return [self._decode(record, _require(record, name, "fields")) for name in self.names]

    def target(self, record: Record, wanted: str, *, is_picture: bool) -> Any:
        """A member, "MEMBER.KEY" or "json:FIELD". Other bytes are text, unless `is_picture`."""
        if wanted.startswith("json:"):
            document = self._decode(record, _require(record, "json", "targets"))
            return _json_field(document, wanted.removeprefix("json:"), "targets")
        outer, _, inner = wanted.partition(".")
        if wanted not in record and outer in record and isinstance(record.content(outer), dict):
            return _json_field(record.content(outer), inner, "targets", member=outer)
        name = _require(record, wanted, "targets")
        content = record.content(name)
        if is_picture and (isinstance(content, Mapping) or getattr(content, "ndim", 0) == 1):
            # A file, as Hugging Face's mapping or as a flat array. An image may be those too.
            return record.read(record.place(name))
        if isinstance(content, Mapping):
            problem = f"has a dict as its {name!r}, with {reprlib.repr(list(content))}"
            raise Fault(problem, f'Name one entry, as "{name}.KEY"', skippable=False)
        if not isinstance(content, bytes):
            return content
        if kind(name) in ("json", "npy"):
            return self._decoder.decode(name, content)
        return content if is_picture else self._decoder.text(name, content)

    def _decode(self, record: Record, name: str) -> Any:
        if name != "json":
            return self._decoder.decode(name, record.content(name))
        if record.parsed_json is None:
            record.parsed_json = (self._decoder.decode(name, record.content(name)),)
        return record.parsed_json[0]


def _find(record: Record, wanted: str) -> str | None:
    """The first of the names in "a;b" that the record has. "cls" also finds "v2.cls"."""
    if wanted in record:
        return wanted
    choices = [choice.strip(". ").lower() for choice in wanted.split(";")]
    for choice in choices:
        if choice in record:
            return choice
    found = [name for name in record if name.endswith(tuple(f".{choice}" for choice in choices))]
    if len(found) > 1:
        problem = f"has several .{wanted} members ({_listed(found)})"
        raise Fault(problem, "Ask for one by its whole name, or rename the files", skippable=False)
    return found[0] if found else None


def _require(record: Record, wanted: str, option: str) -> str:
    name = _find(record, wanted)
    if name is None:
        problem = f"has no .{wanted} member, only {_listed(record, _LISTED_CHOICES)}"
        raise Fault(problem, f"Correct {option}=, or add the member", skippable=False)
    return name


def _listed(names: Record | list[str], most: int = _LISTED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f".{name}" for name in islice(names, most)) + more


def _json_field(document: Any, field: str, option: str, member: str = "json") -> Any:
    """`field` is a key, or a path of keys joined by dots."""
    value = document
    for part in [field] if isinstance(value, dict) and field in value else field.split("."):
        if not isinstance(value, dict) or part not in value:
            has = reprlib.repr(list(value) if isinstance(value, dict) else value)
            problem = f"has no field {field!r} in its .{member}, only {has}"
            raise Fault(problem, f"Check {option}=", skippable=False)
        value = value[part]
    return value
