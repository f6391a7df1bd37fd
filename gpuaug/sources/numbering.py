"""Numbers the classes of a column of labels, which are whole numbers or names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.samples.labels import UNLABELLED, whole_number
from gpuaug.samples.members import NO_LABEL

_NUMERAL = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")  # Also "0.5" and "1,5".


class NotAClass(Exception):
    """A label is a score, a list or the like. The caller knows where it is, and the remedy."""

    def __init__(self, label: Any) -> None:
        self.label = label


def class_names(given: Any) -> list[str]:
    """Check the argument `classes`."""
    ordered = isinstance(given, list | tuple) or hasattr(given, "tolist")
    names = checks.items(given)
    if not ordered or not all(isinstance(name, str) for name in names):
        raise SettingsError(f"classes must be a list of names, not {checks.shown(given)}.")
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise SettingsError(f"classes has {name!r} more than once.")
    return [str(name) for name in names]


def numbering(
    labels: Mapping[Any, int],
    classes: list[str] | None,
    *,
    where: str,
    order: Sequence[Any] | None = None,
) -> tuple[dict[Any, int | None], list[str]]:
    """Each label's number, which is None if it stands for no class, and the classes' names if any.

    `labels` counts the rows of each value that is not missing. `where` names them in errors.
    Without `classes`, names are numbered in this `order`, or else sorted.
    """
    is_text = all(isinstance(label, str) for label in labels)
    if not is_text or (not classes and all(map(_is_numeral, labels))):
        return _numbers(labels, classes or [], where), classes or []
    if classes is None:
        classes = class_names(order or sorted(labels))
        _check_numerals(labels, classes, where)
        check_no_twins(classes, where)
    places = {name: number for number, name in enumerate(classes)}
    if unknown := [label for label in labels if label not in places]:
        raise SettingsError(
            f"{where} has {min(unknown)!r}, which is not among the classes. Correct it, or add it "
            "to classes=, for all splits alike."
        )
    return {label: places[label] for label in labels}, classes


def check_no_twins(classes: Sequence[str], where: str) -> None:
    """Refuse two spellings of what is probably one class."""
    seen: dict[str, str] = {}
    for name in classes:
        letters = "".join(unicodedata.normalize("NFKC", name).casefold().split())
        plain = "".join(filter(str.isprintable, letters))  # Without a byte order mark, for one.
        if (twin := seen.setdefault(plain, name)) != name:
            raise SettingsError(
                f"{where} has {twin!r} and {name!r}, which differ only in case, spaces or "
                "encoding. Spell them alike, or if they are two classes, list all the names in "
                "classes=."
            )


def _is_numeral(text: str) -> bool:
    return whole_number(text) is not None or _NUMERAL.fullmatch(text) is not None


def _numbers(labels: Collection[Any], classes: list[str], where: str) -> dict[Any, int | None]:
    numbers: dict[Any, int | None] = {}
    for label in labels:
        number = whole_number(label)
        if number is None:
            raise NotAClass(label)
        if classes and number == UNLABELLED:
            numbers[label] = None
        elif classes and number != NO_LABEL and not 0 <= number < len(classes):
            raise SettingsError(
                f"{where} has {number}, but the classes are numbered 0 to {len(classes) - 1}."
            )
        else:
            numbers[label] = number
    return numbers


def _check_numerals(labels: Mapping[str, int], classes: list[str], where: str) -> None:
    """Refuse to renumber a column of numbers, which one word such as "unknown" has made text."""
    rows = [count for label, count in labels.items() if _is_numeral(label)]
    if 2 * len(rows) < len(labels) and 2 * sum(rows) < sum(labels.values()):
        return  # They are names, of which a few are such as "747".
    for number, name in enumerate(classes):
        if _is_numeral(name) and whole_number(name) != number:
            word = next((name for name in classes if not _is_numeral(name)), "")
            raise SettingsError(
                f"{where} has numbers as text, beside {word!r}, and as a name {name!r} would be "
                f"class {number}. Make all labels numbers, with {NO_LABEL} for none, or if they "
                "are names, list them in classes=."
            )
