"""Compare gpuaug with DALI, webdataset and torchvision on the same shards and threads.

    python -m benchmarks.loaders [--shards SHARDS] [--threads 2] [--device cpu] [--all]

Each loader shuffles, decodes, takes a random resized crop (scale 0.08 to 1, antialiased bilinear,
224), flips, and normalizes to float32 NCHW with labels. The host stage stops at the decoded crop.
With a GPU, DALI decodes there, torchvision's GPU decoder joins in, and gpuaug runs with each
decode_on, in first and in later epochs. The peers keep nothing between epochs.
"""

import argparse
import math
import statistics
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

import torch

import gpuaug
from benchmarks import timing
from benchmarks.contenders import Batches, dali, ours, readers, torchvision, webdataset
from gpuaug.core.system import cuda, machine

_HOST = "Host stage"
_CHOOSING_SECONDS = 3  # For "auto" to make its choice, which is not timed.


class Contender(NamedTuple):
    name: str
    batches: Callable[[list[str], int, int, torch.device], Batches]
    workers: int = 0  # Of its DataLoader, if it has one.
    longer: int = 1  # How many times the usual number of batches it is timed for.
    chooses: bool = False  # Whether decode_on="auto" has a GPU to move to.

    @property
    def is_peer(self) -> bool:
        return not self.name.startswith("gpuaug")


def dali_name() -> str | None:
    if not (find_spec("nvidia") and find_spec("nvidia.dali")):
        print("DALI is not installed, and is left out: pip install '.[dali]'\n")
        return None
    from nvidia.dali import __version__

    return f"DALI {__version__}"


def tables(options: argparse.Namespace, device: torch.device) -> dict[str, list[Contender]]:
    threads, gpu = options.threads, device.type == "cuda"
    staged = partial(ours, host_stage=True)
    whole = [Contender("gpuaug", ours, chooses=gpu)]
    if gpu or options.all:
        first = partial(ours, first_epoch=True)
        whole.append(Contender("gpuaug, first epoch", first, chooses=gpu))
    host = [Contender("gpuaug", staged)]
    for place in ("host", "device") if gpu else ():
        name, fixed = f'gpuaug, `decode_on="{place}"`', partial(ours, decode_on=place)
        whole.append(Contender(name, fixed))
        whole.append(Contender(f"{name}, first epoch", partial(fixed, first_epoch=True)))
    if options.all:
        whole.append(Contender("gpuaug, `seek_index=False`", partial(ours, seek_index=False)))
        cached = partial(staged, decoded_cache_size="4 GB")
        host += [
            Contender("gpuaug, first epoch", partial(staged, first_epoch=True)),
            Contender('gpuaug, `decode="scaled"`', partial(staged, decode="scaled")),
            Contender("gpuaug, decoded cache", cached, longer=10),
        ]
    if name := dali_name():
        whole.append(Contender(f"{name}, mixed" if gpu else name, dali))
        host.append(Contender(name, partial(dali, host_stage=True)))
    if gpu or options.gpu_peers:
        name = f"torchvision {version('torchvision')}, `decode_jpeg` on {device.type} + v2"
        whole.append(Contender(name, torchvision, workers=readers(threads)))
    name = f"webdataset {version('webdataset')} + torchvision"
    whole.append(Contender(name, webdataset, workers=threads))
    return {"Whole pipeline": whole, _HOST: host} if options.all else {"Whole pipeline": whole}


def measure(
    contender: Contender, shards: list[str], device: torch.device, options: argparse.Namespace
) -> float:
    epoch = len(gpuaug.Dataset(shards, options.batch_size))
    # A photo that was not worth cutting in one epoch gets its index in a later one.
    untimed = epoch * (1 if contender.is_peer else 2)
    timed = options.batches * contender.longer
    chosen: list[str] = []
    load = partial(contender.batches, chosen=chosen) if contender.chooses else contender.batches
    batches = load(shards, options.batch_size, options.threads, device)
    if contender.chooses:
        timing.run_for(batches, _CHOOSING_SECONDS)
    workers, seconds = contender.workers, options.seconds
    rate = timing.rate(batches, untimed, timed, device, workers=workers, seconds=seconds)
    if chosen:
        print(f'{contender.name}: "auto" chose "{chosen[0]}"', flush=True)
    if options.verbose:
        print(f"{contender.name}: {rate:,.0f} images/s", flush=True)
    return rate


def race(
    contenders: Sequence[Contender], measure: Callable[[Contender], float], rounds: int
) -> dict[Contender, list[float]]:
    """In turns. One that fails is left out, so that it does not cost the others their figures."""
    rates: dict[Contender, list[float]] = {contender: [] for contender in contenders}
    for _ in range(rounds):
        for contender in list(rates):
            try:
                rates[contender].append(measure(contender))
            except Exception:
                print(f"{contender.name} failed:\n{traceback.format_exc()}", flush=True)
                del rates[contender]
    return rates


def report(title: str, rates: dict[Contender, list[float]]) -> None:
    peers = [contender for contender in rates if contender.is_peer]
    heads = [title, "Images/s", *(f"To {peer.name.split()[0]} | Range" for peer in peers)]
    print(f"\n| {' | '.join(heads)} |\n{'|---' * (2 + 2 * len(peers))}|")
    for contender, own in rates.items():
        cells = [contender.name, f"{statistics.median(own):,.0f}"]
        cells += ["| " if contender.is_peer else timing.ratio(own, rates[peer]) for peer in peers]
        print(f"| {' | '.join(cells)} |", flush=True)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = timing.parser(__doc__, rounds=11)
    add = parser.add_argument
    add("--device", default=None)
    add("--all", action="store_true", help="also the host stage, and other settings")
    add("--seconds", type=float, default=math.inf, help="stop a timing early, after so long")
    add("--gpu-peers", action="store_true", help="without a GPU, run its peers' code on the CPU")
    add("--verbose", action="store_true", help="print each timing as it ends")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    options = parse(argv)
    warnings.filterwarnings("ignore", message=".*DataLoader will create")
    device = machine.device(options.device)
    print(f"{timing.processor()}, {cuda.describe(device)}, {options.threads} threads")

    failed = []
    with timing.shards(options.shards) as shards:
        for title, contenders in tables(options, device).items():
            on = torch.device("cpu") if title == _HOST else device
            timed = partial(measure, shards=shards, device=on, options=options)
            rates = race(contenders, timed, options.rounds)
            report(title, rates)
            failed += [contender.name for contender in contenders if contender not in rates]
    if failed:
        sys.exit(f"These failed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
