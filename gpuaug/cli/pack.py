"""Pack a folder of images, with a folder for each class, into shuffled and indexed shards."""

import argparse
import contextlib
import io
import json
import os
import shutil
import signal
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

import gpuaug
from gpuaug import checks
from gpuaug.cli import index
from gpuaug.cli import options as shared
from gpuaug.errors import Fault
from gpuaug.progress import progress
from gpuaug.skipping import Skipper

Sample = tuple[str, dict[str, bytes]]  # A key, and the members by extension.

_UNFINISHED = ".unfinished"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="as gpuaug.ImageFolder reads it")
    add("out", type=Path, metavar="OUT", help="a new or empty folder")
    add("--samples-per-shard", type=shared.positive, default=1000, help="at most (default: 1000)")
    add("--seed", type=int, default=0, help="of the shuffle (default: 0)")
    shared.add_on_error(parser)


def run(options: argparse.Namespace) -> None:
    source, out = gpuaug.ImageFolder(options.folder), options.out.expanduser()
    if out.resolve().is_relative_to(Path(str(source)).resolve()):
        raise gpuaug.SettingsError(f"{out} would become a class of {source}. Choose another OUT.")
    if not len(source):
        raise gpuaug.Error(f"{source}: there are no images to pack.")
    numbers = np.random.default_rng(checks.seed(options.seed)).permutation(len(source))
    parts = np.array_split(numbers, -(-len(source) // options.samples_per_shard))
    skipper = Skipper(options.on_error, "samples")
    counts: list[int] = []
    with _filling(out) as folder:
        for part in progress(parts, "Packing", "shard"):
            samples = _samples(source, part.tolist(), skipper)
            if first := next(samples, None):  # DALI refuses an empty shard.
                path = folder / f"shard-{len(counts):06d}.tar"
                counts.append(_write_shard(path, chain([first], samples)))
        if not counts:
            raise gpuaug.Error(f"{source}: none of the images can be read.")
        (folder / "classes.json").write_text(json.dumps(source.classes, indent=0) + "\n")
        _write_manifest(folder)
    packed = sum(counts)
    skipped = f", {len(source) - packed:,} skipped" * (packed < len(source))
    print(
        f"Wrote {out}: {packed:,} samples of {len(source.classes):,} classes in "
        f"{len(counts):,} shards{skipped}"
    )


def _samples(
    source: gpuaug.ImageFolder, numbers: Sequence[int], skipper: Skipper
) -> Iterator[Sample]:
    """Keys are numbers, since readers cut a name at its first dot, and DALI's index at a space."""
    for number in numbers:
        record = source.read(number)
        try:
            members = dict(record)
            if not members[record.names[0]]:
                raise Fault("is an empty file")
        except Fault as fault:
            skipper.judge([fault.at(record.shard, record.key)], 1)
            continue
        skipper.judge([], 1)
        yield f"{number:08d}", members | {"json": json.dumps({"path": record.key}).encode()}


def _write_shard(path: Path, samples: Iterable[Sample]) -> int:
    """With DALI's index beside it. Returns the number of samples."""
    lines = []
    with path.open("xb") as file:
        with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for key, members in samples:
                line = []
                for extension, data in members.items():
                    info = tarfile.TarInfo(f"{key}.{extension}")
                    info.size = len(data)
                    offset = file.tell() + tarfile.BLOCKSIZE
                    archive.addfile(info, io.BytesIO(data))
                    line.append(f"{extension} {offset} {info.size} {info.name}")
                lines.append(" ".join(line))
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".idx").write_text("\n".join([f"v1.2 {len(lines)}", *lines, ""]))
    return len(lines)


def _write_manifest(folder: Path) -> None:
    """The shards are about to move, so their indexes are of no use in the cache."""
    parser = argparse.ArgumentParser()
    index.configure(parser)
    with tempfile.TemporaryDirectory() as cache, contextlib.redirect_stdout(io.StringIO()):
        index.run(parser.parse_args([str(folder.absolute()), "--cache-dir", cache]))


@contextlib.contextmanager
def _filling(out: Path) -> Iterator[Path]:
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
            path.unlink(missing_ok=True)
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(signal.SIGTERM, before)
