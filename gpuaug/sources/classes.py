"""Finds the class names of data that is not one of gpuaug's own sources."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from gpuaug.sources.items import LABEL_NAMES
from gpuaug.sources.storage import urls

CLASSES_FILE = "classes.json"  # As `gpuaug pack` writes it.


def agreed(each: Iterable[list[str] | None]) -> list[str] | None:
    """Of several sources together. Labels are not renumbered, so all must have the same names."""
    remaining = iter(each)
    first = next(remaining, None)
    return first if first and all(other == first for other in remaining) else None


def of_shards(paths: Sequence[str]) -> list[str] | None:
    """From the file in the folders of local shards."""
    if any(map(urls.is_remote, paths)):
        return None
    folders = {path.rpartition("/")[0] for path in paths}
    return agreed(_in_folder(Path(f"{folder}/")) for folder in folders)


def of_dataset(dataset: Any) -> list[str] | None:
    """As torchvision's datasets and Hugging Face's have them, also inside torch's wrappers."""
    if names := _names(getattr(dataset, "classes", None)):
        return names
    if isinstance(dataset, Subset):
        return of_dataset(dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return agreed(map(of_dataset, dataset.datasets))
    features = getattr(dataset, "features", None)
    if not isinstance(features, Mapping):
        return None
    label = next((features[name] for name in ("cls", *LABEL_NAMES) if name in features), None)
    return _names(getattr(label, "names", None))


def _in_folder(folder: Path) -> list[str] | None:
    """Another tool's file of that name may hold anything, and then tells nothing."""
    try:
        return _names(json.loads((folder / CLASSES_FILE).read_bytes()))
    except (OSError, ValueError, RecursionError):
        return None


def _names(found: Any) -> list[str] | None:
    is_names = isinstance(found, list | tuple) and all(isinstance(name, str) for name in found)
    return list(found) if is_names and found else None
