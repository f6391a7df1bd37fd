"""Writes shards with their indexes and manifest, which appear in OUT once all are written."""

import contextlib
import io
import os
import shutil
import signal
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import gpuaug
from gpuaug.cli import index
from gpuaug.cli.pack.base import Packed
from gpuaug.core.system import machine

_UNFINISHED = ".unfinished"


def write_shard(path: Path, samples: Iterable[Packed], energon: bool) -> int:
    """Write a shard, with DALI's index and Energon's if asked. Returns the number of samples.

    Keys are numbers, since readers cut a name at its first dot, and DALI's index at a space.
    """
    lines = []
    ends = [0]
    with path.open("xb") as file:
        with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for number, members in samples:
                line = []
                for extension, data in members.items():
                    info = tarfile.TarInfo(f"{number:08d}.{extension}")
                    info.size = len(data)
                    offset = file.tell() + tarfile.BLOCKSIZE
                    archive.addfile(info, io.BytesIO(data))
                    line.append(f"{extension} {offset} {info.size} {info.name}")
                lines.append(" ".join(line))
                ends.append(file.tell())
        file.flush()
        os.fsync(file.fileno())
    dali_index = "\n".join([f"v1.2 {len(lines)}", *lines, ""])
    path.with_suffix(".idx").write_text(dali_index, encoding="utf-8")
    if energon:
        path.with_suffix(".tar.idx").write_bytes(np.array(ends, "<u8").tobytes())
    return len(lines)


def write_manifest(folder: Path) -> None:
    """Write the manifest, with a temporary cache, since the shards are about to move."""
    with tempfile.TemporaryDirectory() as cache_dir:
        index.write_manifest(
            [str(folder.absolute())],
            chosen="",
            cache_dir=Path(cache_dir),
            on_error="raise",
            workers=machine.threads(),
        )


@contextlib.contextmanager
def filling(out: Path) -> Iterator[Path]:
    """A hidden folder, whose files move into `out` once all are written.

    It lies inside `out`, which may be a mount point or the only place that can be written.
    """
    if out.exists() and not out.is_dir():
        raise gpuaug.SettingsError(f"{out} is a file. OUT must be a new or empty folder.")
    if out.exists() and (found := min(out.iterdir(), default=None)):
        raise gpuaug.SettingsError(
            f"{out} already holds {found.name}. Empty it, or choose another OUT."
        )
    folder = out / _UNFINISHED
    folder.mkdir(parents=True)
    # A scheduler's SIGTERM must clean up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    moved = []
    try:
        yield folder
        for path in sorted(folder.iterdir()):
            moved.append(out / path.name)
            path.rename(moved[-1])
    except BaseException:
        for path in moved:
            with contextlib.suppress(FileNotFoundError):
                path.rename(folder / path.name)
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(signal.SIGTERM, before)
