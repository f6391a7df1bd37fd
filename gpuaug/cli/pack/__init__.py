"""Pack a folder of images, or parquet files with an image column, into shuffled, indexed shards."""

import argparse
import json
import logging
import math
import re
import tempfile
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from gpuaug.cli import options as shared
from gpuaug.cli.pack import finding, output
from gpuaug.cli.pack.base import Input, Packed
from gpuaug.cli.pack.folder import FolderInput
from gpuaug.core import checks
from gpuaug.core.errors import DataError, Error, SettingsError
from gpuaug.core.progress import progress
from gpuaug.feeds.formats.prepared import write_splits
from gpuaug.order.base import Numbers
from gpuaug.samples.labels import NO_LABEL
from gpuaug.sources.classes import CLASSES_FILE, class_names, in_file, of_folder
from gpuaug.sources.folders.listing import EXTENSIONS
from gpuaug.sources.folders.tree_checks import clash_with_training
from gpuaug.sources.storage.settings import local_path

# For each split, the number of samples in each shard, by its path from OUT. The split "" is OUT.
_Written = dict[str, dict[str, int]]

_SHARE = re.compile(r"\s*([A-Za-z][\w-]*)\s*=\s*(\d+\.?\d*|\.\d+)\s*", re.ASCII)

log = logging.getLogger("gpuaug")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "a folder as gpuaug.ImageFolder reads it, or parquet files or their folders"
    add("inputs", nargs="+", metavar="INPUT", help=about)
    add("out", metavar="OUT", help="a new or empty folder")
    add("--samples-per-shard", type=shared.positive, default=1000, help="at most (default: 1000)")
    add("--seed", type=int, default=0, help="of the shuffle (default: 0)")
    add("--split", type=_parse_shares, help="names and shares, as train=0.9,val=0.1")
    add("--image", metavar="COLUMN", help="parquet's column with the image (default: found)")
    about = "the column with the class, none, or for a tree also folders or cls (default: found)"
    add("--label", metavar="COLUMN", default="auto", help=about)
    about = "a JSON list of the class names, as another pack's classes.json (default: found)"
    add("--classes", metavar="FILE", type=Path, help=about)
    add("--only", choices=list(EXTENSIONS), help="what to pack of a folder that has both")
    about = "a picture that belongs to a sample, as seg.png for 001.seg.png; may be repeated"
    add("--member", metavar="NAME", action="append", default=[], help=about)
    shared.add_on_error(parser)


def run(options: argparse.Namespace) -> None:
    out = local_path("OUT", options.out)
    source = _open(options, out)
    if not len(source):
        raise Error(f"{source}: there are no images to pack.")
    if not options.classes:
        _check_against_training(out, source.classes)
    by_split = _shuffled_splits(source, options)
    with output.filling(out) as folder:
        written = _write(source, by_split, folder, options)
        for split in {"", *written}:
            (folder / split / CLASSES_FILE).write_text(json.dumps(source.classes, indent=0) + "\n")
        if "" not in written:
            write_splits(folder, written)
    print(f"Wrote {out}: {_summary(source, written)}")


def _open(options: argparse.Namespace, out: Path) -> Input:
    paths = [local_path("INPUT", name) for name in options.inputs]
    classes = class_names(in_file(options.classes)) if options.classes else None
    if options.classes and options.label == "none":
        raise SettingsError("--label none packs no classes. Leave out --classes.")
    if files := finding.parquet_files(paths):
        if options.only or options.member:
            option = "--only" if options.only else "--member"
            raise SettingsError(
                f"{option} is for a folder of files. For parquet, use --image COLUMN."
            )
        finding.require_pyarrow()
        from gpuaug.cli.pack.parquet import ParquetInput

        return ParquetInput(files, options.image, options.label, classes)
    (root,) = paths
    if options.image:
        raise SettingsError(f"--image is for parquet, and {root} is read as images.")
    if out.resolve().is_relative_to(root.resolve()):
        raise SettingsError(f"{out} would become a class of {root}. Choose another OUT.")
    labels = None if options.label in ("auto", "none") else options.label.lower()
    classes = [] if options.label == "none" else classes
    return FolderInput(root, classes, labels, options.member, options.only)


def _check_against_training(out: Path, classes: list[str]) -> None:
    """Refuse to pack into OUT/val with other numbers than OUT/train has."""
    if found := clash_with_training(out, classes, of_folder):
        path, difference = found
        raise SettingsError(
            f"{path} and {out} would number classes differently: {difference}. Pass --classes "
            f"{path / CLASSES_FILE}, pack the splits together, or choose another OUT."
        )


def _shuffled_splits(source: Input, options: argparse.Namespace) -> dict[str, Numbers]:
    rng = np.random.default_rng(checks.seed(options.seed))
    if not source.splits:
        numbers = rng.permutation(len(source))
        return _divide(source, numbers, options.split) if options.split else {"": numbers}
    if options.split:
        raise SettingsError(
            f"{source}: the samples are of the splits {', '.join(source.splits)}, which --split "
            "would mix. Leave it out, or pack one split by itself."
        )
    return {name: rng.permutation(own) for name, own in source.splits.items()}


def _write(
    source: Input, by_split: dict[str, Numbers], folder: Path, options: argparse.Namespace
) -> _Written:
    groups = {
        split: np.array_split(numbers, math.ceil(len(numbers) / options.samples_per_shard))
        for split, numbers in by_split.items()
    }
    on_bad = _skip if options.on_error == "skip" else _stop
    written: _Written = {}
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        shards = source.shards(list(chain(*groups.values())), Path(scratch), on_bad)
        for split, own in groups.items():
            own_shards = progress(islice(shards, len(own)), "Packing", "shard", len(own))
            written[split] = _write_split(own_shards, folder, split)
            if not written[split]:
                images = f"{split} images" if split else "images"
                raise Error(f"{source}: none of the {images} can be read.")
            output.write_manifest(folder / split)
    return written


def _skip(error: DataError) -> None:
    """Skip any number of bad samples, since half of a scraped dataset's links may be dead."""
    log.warning("Skipped: %s", error.problem)


def _stop(error: DataError) -> None:
    raise error


def _write_split(shards: Iterator[Iterator[Packed]], folder: Path, split: str) -> dict[str, int]:
    (folder / split).mkdir(exist_ok=True)
    counts: dict[str, int] = {}
    for samples in shards:
        if first := next(samples, None):  # DALI refuses an empty shard.
            shard = Path(split, f"shard-{len(counts):06d}.tar").as_posix()
            counts[shard] = output.write_shard(
                folder / shard, chain([first], samples), energon=bool(split)
            )
    return counts


def _summary(source: Input, written: _Written) -> str:
    sizes = {name: sum(shards.values()) for name, shards in written.items()}
    packed = sum(sizes.values())
    each = ", ".join(f"{name} {size:,}" for name, size in sizes.items())
    in_splits = "" if "" in written else f" ({each})"
    classes = f" of {len(source.classes):,} classes" if source.classes else ""
    skipped = f", {len(source) - packed:,} skipped" if packed < len(source) else ""
    unlabelled = np.count_nonzero(source.labels() == NO_LABEL)
    labels = f", {unlabelled:,} without a label" if unlabelled else ""
    if unlabelled == len(source):
        labels = ", without labels"
    shards = sum(map(len, written.values()))
    return f"{packed:,} samples{in_splits}{classes} in {shards:,} shards{skipped}{labels}"


def _parse_shares(text: str) -> dict[str, float]:
    found = [_SHARE.fullmatch(item) for item in text.split(",")]
    shares = {match[1]: float(match[2]) for match in found if match}
    if len(shares) < len(found) or not all(shares.values()):
        problem = "must give each name once, with a share above 0, as train=0.9,val=0.1"
        raise argparse.ArgumentTypeError(f"{problem}, not {text!r}")
    if not math.isclose(total := sum(shares.values()), 1):
        raise argparse.ArgumentTypeError(f"the shares must add up to 1, not {total:g}")
    return shares


def _divide(source: Input, numbers: Numbers, shares: dict[str, float]) -> dict[str, Numbers]:
    """Each split's samples, in the order given. Every class is divided by the same shares."""
    ends = np.rint(np.cumsum([0, *shares.values()]) * len(numbers)).astype(np.int64)
    sizes = np.diff(ends).tolist()
    if 0 in sizes:
        name = list(shares)[sizes.index(0)]
        raise SettingsError(f"{source}: {len(numbers):,} images leave none for {name}.")
    # The splits take evenly spaced turns, along the samples sorted by class.
    times = np.concatenate([(np.arange(size) + 0.5) / size for size in sizes])
    turns = np.repeat(range(len(sizes)), sizes)[times.argsort(kind="stable")]
    labels = source.labels()[numbers]
    owners = np.empty_like(turns)
    owners[np.argsort(labels, kind="stable")] = turns
    return {name: numbers[owners == i] for i, name in enumerate(shares)}
