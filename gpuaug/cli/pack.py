"""Pack a folder of images, with a folder for each class, into shuffled and indexed shards."""

import argparse
import contextlib
import io
import json
import math
import os
import re
import shutil
import signal
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gpuaug
from gpuaug.cli import index
from gpuaug.cli import options as shared
from gpuaug.core import checks, machine
from gpuaug.core.errors import Fault
from gpuaug.core.progress import progress
from gpuaug.core.skipping import Skipper
from gpuaug.feeds.formats import splits
from gpuaug.order.base import Numbers
from gpuaug.sources.storage.settings import local_path

_UNFINISHED = ".unfinished"
_SPLIT = re.compile(r"\s*([A-Za-z][\w-]*)\s*=\s*(\d+\.?\d*|\.\d+)\s*", re.ASCII)


class _Packed(NamedTuple):
    """One sample as it goes into a shard."""

    key: str
    members: dict[str, bytes]  # By extension.


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="as gpuaug.ImageFolder reads it")
    add("out", metavar="OUT", help="a new or empty folder")
    add("--samples-per-shard", type=shared.positive, default=1000, help="at most (default: 1000)")
    add("--seed", type=int, default=0, help="of the shuffle (default: 0)")
    add("--split", type=_shares, help="names and shares, as train=0.9,val=0.1")
    shared.add_on_error(parser)


def run(options: argparse.Namespace) -> None:
    source = gpuaug.ImageFolder(options.folder)
    out = local_path("OUT", options.out)
    if out.resolve().is_relative_to(Path(str(source)).resolve()):
        raise gpuaug.SettingsError(f"{out} would become a class of {source}. Choose another OUT.")
    if not len(source):
        raise gpuaug.Error(f"{source}: there are no images to pack.")
    numbers = np.random.default_rng(checks.seed(options.seed)).permutation(len(source))
    dealt = _deal(source, numbers, options.split) if options.split else {"": numbers}
    skipper = Skipper(options.on_error, "samples")
    with _filling(out) as folder:
        written = {
            name: _write_split(source, own, folder, name, options.samples_per_shard, skipper)
            for name, own in dealt.items()
        }
        (folder / "classes.json").write_text(json.dumps(source.classes, indent=0) + "\n")
        if options.split:
            splits.write(folder, written)
    sizes = {name: sum(shards.values()) for name, shards in written.items()}
    packed = sum(sizes.values())
    each = ", ".join(f"{name} {size:,}" for name, size in sizes.items())
    in_splits = f" ({each})" if options.split else ""
    skipped = f", {len(source) - packed:,} skipped" if packed < len(source) else ""
    print(
        f"Wrote {out}: {packed:,} samples{in_splits} of {len(source.classes):,} "
        f"classes in {sum(map(len, written.values())):,} shards{skipped}"
    )


def _shares(text: str) -> dict[str, float]:
    found = [_SPLIT.fullmatch(part) for part in text.split(",")]
    shares = {match[1]: float(match[2]) for match in found if match}
    if len(shares) < len(found) or not all(shares.values()):
        problem = "must give each name once, with a share above 0, as train=0.9,val=0.1"
        raise argparse.ArgumentTypeError(f"{problem}, not {text!r}")
    if not math.isclose(total := sum(shares.values()), 1):
        raise argparse.ArgumentTypeError(f"the shares must add up to 1, not {total:g}")
    return shares


def _deal(
    source: gpuaug.ImageFolder, numbers: Numbers, shares: dict[str, float]
) -> dict[str, Numbers]:
    """Each split's samples, in the order given. Every class is divided by the same shares."""
    ends = np.rint(np.cumsum([0, *shares.values()]) * len(numbers)).astype(np.int64)
    sizes = np.diff(ends).tolist()
    if 0 in sizes:
        name = list(shares)[sizes.index(0)]
        raise gpuaug.SettingsError(f"{source}: {len(numbers):,} images leave none for {name}.")
    # The splits take evenly spaced turns, along the samples sorted by class.
    times = np.concatenate([(np.arange(size) + 0.5) / size for size in sizes])
    turns = np.repeat(range(len(sizes)), sizes)[times.argsort(kind="stable")]
    labels = [int(source.read(number).get("cls", 0)) for number in numbers.tolist()]
    owners = np.empty_like(turns)
    owners[np.argsort(labels, kind="stable")] = turns
    return {name: numbers[owners == i] for i, name in enumerate(shares)}


def _write_split(
    source: gpuaug.ImageFolder,
    numbers: Numbers,
    folder: Path,
    split: str,
    most: int,
    skipper: Skipper,
) -> dict[str, int]:
    """The samples in each shard, by its path from `folder`. The split "" is the folder itself."""
    (folder / split).mkdir(exist_ok=True)
    counts: dict[str, int] = {}
    parts = np.array_split(numbers, math.ceil(len(numbers) / most))
    for part in progress(parts, "Packing", "shard"):
        samples = _samples(source, part.tolist(), skipper)
        if first := next(samples, None):  # DALI refuses an empty shard.
            shard = Path(split, f"shard-{len(counts):06d}.tar").as_posix()
            counts[shard] = _write_shard(
                folder / shard, chain([first], samples), energon=bool(split)
            )
    if not counts:
        images = f"{split} images" if split else "images"
        raise gpuaug.Error(f"{source}: none of the {images} can be read.")
    _write_manifest(folder / split)
    return counts


def _samples(
    source: gpuaug.ImageFolder, numbers: Sequence[int], skipper: Skipper
) -> Iterator[_Packed]:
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
        members["json"] = json.dumps({"path": record.key}).encode()
        yield _Packed(f"{number:08d}", members)


def _write_shard(path: Path, samples: Iterable[_Packed], energon: bool) -> int:
    """With DALI's index beside it, and Energon's if asked. Returns the number of samples."""
    lines = []
    ends = [0]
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
                ends.append(file.tell())
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".idx").write_text("\n".join([f"v1.2 {len(lines)}", *lines, ""]))
    if energon:
        path.with_suffix(".tar.idx").write_bytes(np.array(ends, "<u8").tobytes())
    return len(lines)


def _write_manifest(folder: Path) -> None:
    """The shards are about to move, so their indexes are of no use in the cache."""
    with tempfile.TemporaryDirectory() as cache_dir:
        index.write_manifest(
            [str(folder.absolute())],
            chosen="",
            cache_dir=Path(cache_dir),
            on_error="raise",
            workers=machine.threads(),
        )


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
            with contextlib.suppress(FileNotFoundError):
                path.rename(folder / path.name)
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(signal.SIGTERM, before)
