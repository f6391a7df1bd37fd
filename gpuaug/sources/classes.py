"""Class names: finds those of shards and of datasets, and numbers those of a column of labels."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import ITEM_LABEL_NAMES
from gpuaug.samples.labels import NO_LABEL, UNLABELLED, whole_number
from gpuaug.sources.storage import urls

CLASSES_FILE = "classes.json"  # As `gpuaug pack` writes it.

_CLASSES_FORM = 'a list of the names in the order of their labels, as ["ant", "bee"]'
_NUMERAL = re.compile(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*")  # Also "0.5" and "1,5".


def agreed(each: Iterable[list[str] | None]) -> list[str] | None:
    """The classes of several sources together, or None unless all have the same."""
    remaining = iter(each)
    first = next(remaining, None)
    return first if first and all(other == first for other in remaining) else None


def clash(first: Sequence[str], second: Sequence[str]) -> str:
    """Says where two lists of classes give one number different names. Empty if they never do."""
    for number, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return f"class {number} is {one!r} in the first and {other!r} in the second"
    return ""


def of_shards(paths: Sequence[str]) -> list[str] | None:
    """The classes in the file beside local shards."""
    folders = {path.rpartition("/")[0] for path in paths if not urls.is_remote(path)}
    found = {f"{name}/{CLASSES_FILE}": of_folder(Path(f"{name}/")) for name in sorted(folders)}
    check_no_clash(found.items(), "Pack them with one list of names, by gpuaug pack --classes FILE")
    return None if any(map(urls.is_remote, paths)) else agreed(found.values())


def of_folder(folder: Path) -> list[str]:
    """The classes in the file in a folder of shards. Empty if there is none."""
    file = folder / CLASSES_FILE
    return (_names(_json(file)) or []) if file.is_file() else []


def of_dataset(dataset: Any) -> list[str] | None:
    """The classes of torchvision's and Hugging Face's datasets, also inside torch's wrappers."""
    if isinstance(dataset, Subset) and not _own_names(dataset):
        return of_dataset(dataset.dataset)
    if isinstance(dataset, ConcatDataset) and not _own_names(dataset):
        parts = enumerate(dataset.datasets)
        found = {f"the ConcatDataset's part {n}": of_dataset(part) for n, part in parts}
        check_no_clash(
            found.items(), "Give all one list, as gpuaug.ImageFolder(root, classes=names) does"
        )
        return agreed(found.values())
    return _own_names(dataset)


def named_labels(dataset: Any) -> set[str]:
    """The members of a dataset's items whose numbers stand for class names."""
    found = {name for name, feature in _features(dataset).items() if hasattr(feature, "names")}
    if _own_names(dataset):
        found.add("cls")
    if isinstance(dataset, Subset):
        found |= named_labels(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        found = found.union(*map(named_labels, dataset.datasets))
    return found


def in_file(path: Path) -> list[str]:
    """The classes in a file that the user has named."""
    found = _json(path)
    if found != [] and not _names(found):
        raise SettingsError(f"{path} must hold {_CLASSES_FORM}.")
    return list(found)


def check_no_clash(found: Iterable[tuple[str, list[str] | None]], remedy: str) -> None:
    """Refuse sources, each given by its name and its classes, that give one number two names."""
    named = [(source, names) for source, names in found if names]
    first, longest = max(named, key=lambda pair: len(pair[1]), default=("", []))
    for source, names in named:
        if difference := clash(longest, names):
            raise SettingsError(
                f"Classes are numbered differently by {first} and {source}: {difference}. "
                f"{remedy}, or pass label=None."
            )


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise SettingsError(f"{path} cannot be read ({error.strerror}).") from error
    except (ValueError, RecursionError) as error:
        raise SettingsError(
            f"{path} is not JSON in UTF-8 ({error}). Correct it: it must hold {_CLASSES_FORM}."
        ) from error


def _own_names(dataset: Any) -> list[str] | None:
    if names := _names(getattr(dataset, "classes", None)):
        return names
    features = _features(dataset)
    label = next((features[name] for name in ("cls", *ITEM_LABEL_NAMES) if name in features), None)
    return _names(getattr(label, "names", None))


def _features(dataset: Any) -> Mapping[str, Any]:
    features = getattr(dataset, "features", None)
    return features if isinstance(features, Mapping) else {}


def _names(found: Any) -> list[str] | None:
    """None for anything but a list of names, such as another tool's classes.json."""
    is_names = isinstance(found, list | tuple) and all(isinstance(name, str) for name in found)
    return list(found) if is_names and found else None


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


def number_classes(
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
