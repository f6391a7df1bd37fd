"""Finds the parquet files among the paths given, and the split of each."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.values.record import kind
from gpuaug.sources.folders.listing import PICTURES, is_visible
from gpuaug.sources.shards.paths import UNFINISHED
from gpuaug.sources.split_names import is_split, split_in

_NUMBERED = re.compile(r"(?P<series>.*?)\d+[-_]of[-_](?P<files>\d+)(?![0-9a-z]).*")
_MAGIC = b"PAR1"
_MOST_ILLUSTRATIONS = 10  # Pictures in a repository of parquet files, as for its README.

# As Hugging Face names the files of any split, whatever it is called.
_HUB_NAME = re.compile(r"(?P<split>\w+(\.\w+)*)-\d{5}-of-\d{5}\b.*", re.ASCII)


def parquet_files(paths: Sequence[Path]) -> list[Path]:
    """The parquet files, or none for a folder of images. A named file may have any extension."""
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
    """A folder's parquet files, or none if they are only notes on the images beside them."""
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
    """A folder's files, but for hidden ones. Links are followed, to each folder once."""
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
    """Refuse a split in two folders. A repository may hold its images in several forms."""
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
    """Refuse a missing number among 0000.parquet, 0001.parquet and so on."""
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
    """Refuse another count of files than names such as train-00000-of-00003.parquet state."""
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


def splits_of(paths: Sequence[Path]) -> list[str]:
    """The split of each file, or "" if it has none.

    That is "train" for train-00000-of-00294.parquet, birds_train.parquet and train/0000.parquet.
    Where a folder and a name say different splits, it has both, so that no two are merged.
    """
    common = Path(os.path.commonpath([path.parent for path in paths]))
    return [_split_of(path, common) for path in paths]


def _split_of(path: Path, common: Path) -> str:
    words = [word for name in path.parent.relative_to(common).parts if (word := split_in(name))]
    own = split_in(path.name)
    if (match := _HUB_NAME.fullmatch(path.name)) and (own or not words):
        own = match["split"]
    if not (words or own) and is_split(common.name):
        return split_in(common.name)
    return "_".join(dict.fromkeys(filter(None, [*words, own])))
