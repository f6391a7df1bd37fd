"""Show what the cache holds, or clear it."""

import argparse
import json
from pathlib import Path

from tqdm import tqdm

from gpuaug.core.system import cache
from gpuaug.core.system.cache import KINDS, CachedFile
from gpuaug.sources.storage.cache import remove

# A run fails if it loses its synthetic shards, or a part of a kernel that Triton is loading.
_CLEARED_BY_DEFAULT = [kind for kind in KINDS if kind not in ("triton", "synthetic")]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--cache-dir", type=Path, help="as the Dataset's cache_dir")
    about = f"the kinds to remove: {', '.join(KINDS)} (default: all but triton and synthetic)"
    add("--clear", nargs="*", choices=list(KINDS), metavar="KIND", help=about)
    add("--json", action="store_true", help="print JSON instead of a table")


def run(options: argparse.Namespace) -> None:
    folder = cache.folder(options.cache_dir)
    cleared = [] if options.clear is None else options.clear or _CLEARED_BY_DEFAULT
    found = [file for kind in dict.fromkeys(cleared) for file in cache.files(folder, kind)]
    removed, kept = _clear(found)
    kinds = {kind: _count(list(cache.files(folder, kind))) for kind in KINDS}
    if options.json:
        report = {"folder": str(folder), "kinds": kinds, "removed": removed, "kept": kept}
        print(json.dumps(report, indent=1))
        return
    if cleared:
        print(f"Removed {removed['files']:,} files, {_size(removed)}.")
    if kept["files"]:
        print(
            f"Kept {kept['files']:,} files, {_size(kept)}, which are in use or not yours to remove."
        )
    total = {key: sum(count[key] for count in kinds.values()) for key in ("files", "bytes")}
    print(folder)
    print(f"{'Kind':<10}{'Files':>10}{'Size':>10}")
    for kind, count in kinds.items():
        print(f"{kind:<10}{count['files']:>10,}{_size(count):>10}  {KINDS[kind].about}")
    print(f"{'total':<10}{total['files']:>10,}{_size(total):>10}")


def _clear(files: list[CachedFile]) -> tuple[dict[str, int], dict[str, int]]:
    """Remove files. Returns the counts of the removed ones and of the kept ones."""
    for file in files:
        if file.path.suffix != ".sum":
            remove(file.path)
    for file in files:  # A copy that is in use keeps its checksum.
        if file.path.suffix == ".sum" and not file.path.with_suffix(".tar").exists():
            remove(file.path)
    kept = {file.path: file for file in files if file.path.exists()}
    return _count([file for file in files if file.path not in kept]), _count([*kept.values()])


def _count(files: list[CachedFile]) -> dict[str, int]:
    """The number of files, and their bytes. Seek files have holes, which take no room."""
    sizes = [min(file.status.st_size, 512 * file.status.st_blocks) for file in files]
    return {"files": len(files), "bytes": sum(sizes)}


def _size(count: dict[str, int]) -> str:
    size = count["bytes"]
    return f"{size}B" if size < 1000 else str(tqdm.format_sizeof(size, "B"))
