"""Finds the class names of data that is not one of gpuaug's own sources."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import ITEM_LABEL_NAMES
from gpuaug.sources.storage import urls

CLASSES_FILE = "classes.json"  # As `gpuaug pack` writes it.

_CLASSES_FORM = 'a list of the names in the order of their labels, as ["ant", "bee"]'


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
