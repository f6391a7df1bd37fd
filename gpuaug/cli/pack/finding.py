"""Finds the parquet files among the paths given."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from gpuaug.cli.pack.file_splits import splits_of
from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.values.record import kind
from gpuaug.sources.folders.listing import PICTURES, is_visible
from gpuaug.sources.shards.paths import UNFINISHED

_NUMBERED = re.compile(r"(?P<series>.*?)\d+[-_]of[-_](?P<files>\d+)(?![0-9a-z]).*")
_MAGIC = b"PAR1"
_MOST_ILLUSTRATIONS = 10  # Pictures in a repository of parquet files, as for its README.


def parquet_files(paths: Sequence[Path]) -> list[Path]:
    """Empty for one folder of images. A file that is named counts whatever its extension."""
    files = []
    for path in paths:
        if not path.exists():
            raise SettingsError(f"{path}: No such file or directory.")
        found = _in_folder(path) if path.is_dir() else [_checked(path)]
        if not found and len(paths) > 1:
            raise SettingsError(f"{path} is no folder of parquet files. Pack it by itself.")
        files += found
    for path, count in Counter(files).most_common(1):
        if count > 1:
            raise SettingsError(f"{path} is named more than once.")
    return files


def require_pyarrow() -> None:
    try:
        import pyarrow.parquet  # noqa: F401
    except ModuleNotFoundError as error:
        raise Error("Reading parquet files needs pyarrow. Run pip install pyarrow.") from error


def _checked(path: Path) -> Path:
    """Refuse a file that neither is parquet nor is named so."""
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) == _MAGIC or kind(path.name).lower() == "parquet":
            return path
    raise SettingsError(
        f"{path} is neither a folder nor a parquet file. Unpack an archive, and pack its folder. "
        "Tar shards need no packing. For a table of paths, such as a CSV, give a Dataset "
        "gpuaug.Files(paths, labels)."
    )


def _in_folder(folder: Path) -> list[Path]:
    """Images may have a table of notes beside them, and a dataset's repository a few pictures."""
    named = [path for path in _walk(folder) if ".parquet" in path.lower()]
    files = sorted(Path(path) for path in named if kind(path).lower() == "parquet")
    if not files:
        return []
    found = (path for path in _walk(folder) if kind(path).lower() in PICTURES)
    if pictures := list(islice(found, _MOST_ILLUSTRATIONS + 1)):
        if not _hold_files(files):
            return []
        if len(pictures) > _MOST_ILLUSTRATIONS or not all(splits_of(files)):
            raise SettingsError(
                f"{folder} has images both in parquet files and as files, such as {pictures[0]}. "
                f"Name the parquet files, as {files[0].parent}/*.parquet, or move them out."
            )
    _check_one_configuration(folder, files)
    _check_finished(named)
    _check_complete(files)
    _check_no_gap(files)
    return files


def _hold_files(paths: Sequence[Path]) -> bool:
    require_pyarrow()
    from gpuaug.cli.pack.table import Table

    return any(Table(path).file_columns for path in paths)


def _walk(folder: Path) -> Iterator[str]:
    """Its files, but for hidden ones. Links are followed, to each folder once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True, onerror=_refuse):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_visible(name))
        yield from (f"{parent}/{name}" for name in names if name[0] != ".")


def _refuse(error: OSError) -> None:
    raise Error(f"{error.filename}: cannot be listed ({error.strerror}).") from error


def _check_one_configuration(folder: Path, files: Sequence[Path]) -> None:
    """A repository may hold the same images in several."""
    parents: dict[str, Path] = {}
    for path, split in zip(files, splits_of(files), strict=True):
        if (first := parents.setdefault(split, path.parent)) != path.parent:
            raise SettingsError(
                f"{folder} has parquet files in both {first} and {path.parent}. Name the folder "
                "or the folders that you want."
            )


def _check_finished(paths: Sequence[str]) -> None:
    for path in paths:
        if path.endswith(UNFINISHED) and path.rpartition(".")[0] not in paths:
            raise SettingsError(f"{path} is an unfinished download. Finish it, or remove it.")


def _check_no_gap(files: Sequence[Path]) -> None:
    """Among 0000.parquet, 0001.parquet and so on."""
    numbers: dict[Path, set[int]] = defaultdict(set)
    for path in files:
        if path.stem.isdecimal():
            numbers[path.parent].add(int(path.stem))
    for folder, found in numbers.items():
        if 0 in found and (missing := set(range(len(found))) - found):
            raise SettingsError(
                f"{folder} has files numbered 0 to {max(found)}, but not {min(missing)}. Finish "
                "the download, or to pack just some, name the files and not their folder."
            )


def _check_complete(files: Sequence[Path]) -> None:
    """Names such as train-00000-of-00003.parquet say how many files there should be."""
    counts: dict[Path, list[int]] = defaultdict(list)
    for path in files:
        if numbered := _NUMBERED.fullmatch(path.name):
            counts[path.parent / f"{numbered['series']}*"].append(int(numbered["files"]))
    for series, said in counts.items():
        if wrong := set(said) - {len(said)}:
            remedy = "Finish the download" if max(wrong) > len(said) else "Remove the older ones"
            raise SettingsError(
                f"The files {series} number {len(said):,}, but their names say {max(wrong):,}. "
                f"{remedy}, or to pack just some, name the files and not their folder."
            )
