"""Finds the parquet files among the paths given, and their splits as Hugging Face names them."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuaug.core.errors import SettingsError
from gpuaug.core.record import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, kind

_NUMBERED = re.compile(r"(?P<split>\w+)-\d{5}-of-(?P<files>\d{5})\b.*", re.ASCII)
_USUAL_SPLIT = re.compile(r"(train|validation|valid|val|dev|test)(?![a-z])")
_PICTURES = IMAGE_EXTENSIONS | VIDEO_EXTENSIONS

log = logging.getLogger("gpuaug")


def parquet_files(paths: Sequence[Path]) -> list[Path]:
    """Empty for one folder of images. A file that is named counts whatever its extension."""
    files = []
    for path in paths:
        if not path.exists():
            raise SettingsError(f"{path}: No such file or directory.")
        found = _in_folder(path) if path.is_dir() else [path]
        if not found and len(paths) > 1:
            raise SettingsError(f"{path} is no folder of parquet files. Pack it by itself.")
        files += found
    for path, count in Counter(files).most_common(1):
        if count > 1:
            raise SettingsError(f"{path} is named more than once.")
    return files


def split_of(path: Path) -> str:
    """As in data/train-00000-of-00294.parquet, test.parquet or train/0000.parquet. Else ""."""
    if match := _NUMBERED.fullmatch(path.name):
        return match["split"]
    match = _USUAL_SPLIT.match(path.name) or _USUAL_SPLIT.fullmatch(path.parent.name)
    return match[1] if match else ""


def _in_folder(folder: Path) -> list[Path]:
    """Images may have a table beside them, and parquet files a picture. The larger is the data."""
    files = sorted(Path(path) for path in _walk(folder) if kind(path).lower() == "parquet")
    if not files:
        return []
    spare_bytes = sum(path.stat().st_size for path in files)
    picture = None
    for path in _walk(folder):
        if kind(path).lower() in _PICTURES and Path(path).is_file():
            picture = path
            spare_bytes -= Path(path).stat().st_size
            if spare_bytes < 0:
                return []
    if picture:
        log.warning("%s: its parquet files are packed, and not images such as %s.", folder, picture)
    _check_one_dataset(folder, files)
    return files


def _walk(folder: Path) -> Iterator[str]:
    """Its files, but for hidden ones. Links are followed, to each folder once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        yield from (f"{parent}/{name}" for name in names if name[0] != ".")


def _check_one_dataset(folder: Path, files: Sequence[Path]) -> None:
    """A repository may hold the same images in several configurations, or be half downloaded."""
    by_split: dict[str, list[Path]] = {}
    for path in files:
        by_split.setdefault(split_of(path), []).append(path)
    for split, own in by_split.items():
        parents = sorted({path.parent for path in own})
        if len(parents) > 1:
            raise SettingsError(
                f"{folder} has parquet files in both {parents[0]} and {parents[1]}. Name the "
                "folder or the folders that you want."
            )
        numbered = _NUMBERED.fullmatch(own[0].name)
        if numbered and len(own) != (expected := int(numbered["files"])):
            log.warning(
                "%s has %d files of %s, whose names say %d.", folder, len(own), split, expected
            )
