"""Time the loaders of docs/start/switching.md against those that they replace, on the CPU.

    python -m benchmarks.switching [--shards SHARDS] [--threads 2] [--only open_clip ...]

Each other file here is one library's, and has three functions:

- `prepare(options)` writes the data in that library's form into the folder `options.folder`, from
  the shards in `options.paths`. It may keep what it likes on `options`.
- `ours(options)` and `theirs(options)` are endless generators of something with each batch's
  length. They do the same work, with `options.threads` threads or workers, and batches of
  `options.batch_size`. gpuaug's `cache_dir` is `options.cache`.

A file may set its own `BATCH_SIZE`. Both loaders keep to as many cores as they have threads, so the
loop's own work counts too. Ours runs one epoch untimed, which builds the seek indexes that a run's
later epochs have.
"""

import importlib
import pkgutil
import sys
import tempfile
import warnings
from argparse import Namespace
from pathlib import Path

import gpuaug
from benchmarks import switching, timing
from benchmarks.switching import CPU

BATCH_SIZE = 32
_TIMED_PHOTOS = 640  # Of the peer in each round, unless --batches says otherwise.


def compare(name: str, options: Namespace) -> None:
    library = importlib.import_module(f"{switching.__name__}.{name}")
    options.batch_size = options.batch_size or getattr(library, "BATCH_SIZE", BATCH_SIZE)
    options.batches = options.batches or max(_TIMED_PHOTOS // options.batch_size, 20)
    library.prepare(options)
    epoch = len(gpuaug.Dataset(options.paths, options.batch_size, cache_dir=options.cache))
    timing.rate(library.ours(options), epoch, 1, CPU)
    measures = {
        "gpuaug": lambda: timing.rate(library.ours(options), 4, 3 * options.batches, CPU),
        name: lambda: timing.rate(
            library.theirs(options), 0, options.batches, CPU, workers=options.threads
        ),
    }
    timing.report("Photos", timing.take_turns(measures, options.rounds), CPU, options.threads)
    print(flush=True)


def main() -> None:
    names = [file.name for file in pkgutil.iter_modules(switching.__path__) if file.name[0] != "_"]
    parser = timing.parser(__doc__, rounds=3)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.set_defaults(batch_size=None, batches=None)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*DataLoader will create")
    sys.modules["kernels"] = None  # transformers would take our folder for its own package.

    with timing.shards(options.shards) as options.paths, timing.on_cores(options.threads):
        for name in options.only:
            with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
                compare(name, Namespace(**vars(options), folder=Path(folder), cache=cache))


if __name__ == "__main__":
    main()
