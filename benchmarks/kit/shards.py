"""Copies as much of some shards as fits in the kit."""

import itertools
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import gpuaug


def copy(paths: Sequence[Path], folder: Path, room: int) -> str:
    """Whole shards, and then the first samples of the next. Returns what was taken, in words."""
    folder.mkdir()
    for number, path in enumerate(paths):
        # Shards from different folders may share a name.
        target = folder / f"{number:04d}.tar"
        _check_plain(path)
        if path.stat().st_size <= room:
            shutil.copyfile(path, target)
            room -= path.stat().st_size
            continue
        samples = _copy_start(path, target, room)
        if not samples and not number:
            raise gpuaug.Error(f"{path}: no sample fits in the {room:,} bytes left in the kit.")
        return f"Took {number} of {len(paths)} shards whole, and {samples} samples of the next."
    return f"Took all {len(paths)} shards."


def _check_plain(path: Path) -> None:
    try:
        tarfile.open(path, "r:").close()
    except tarfile.ReadError:
        raise gpuaug.Error(f"{path} is no plain tar, which the peers need. Unpack it.") from None


def _copy_start(path: Path, target: Path, room: int) -> int:
    """Returns the number of samples."""
    end_mark = bytes(2 * tarfile.BLOCKSIZE)
    samples, end = -1, 0
    with tarfile.open(path, "r:") as archive:
        for _, members in itertools.groupby(filter(tarfile.TarInfo.isfile, archive), _key):
            start = next(members).offset
            if start + len(end_mark) > room:
                break
            samples, end = samples + 1, start
    if samples < 1:
        return 0
    with path.open("rb") as file:
        target.write_bytes(file.read(end) + end_mark)
    return samples


def _key(member: tarfile.TarInfo) -> tuple[PurePosixPath, str]:
    path = PurePosixPath(member.name)
    return path.parent, path.name.partition(".")[0]
