"""Compare gpuaug with DALI and with webdataset + torchvision on the same shards and threads.

    python -m benchmarks.loaders [--shards SHARDS] [--threads 2] [--device cpu] [--all]

Each loader shuffles, decodes, takes a random resized crop (scale 0.08 to 1, antialiased bilinear,
224), flips, and normalizes to float32 NCHW with labels. The host stage stops at the decoded crop.
"""

import statistics
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec

import torch

import gpuaug
from benchmarks import timing
from benchmarks.contenders import Batches, dali, ours, webdataset
from gpuaug import cuda, machine

Loaders = dict[str, Callable[..., Batches]]

_CACHED = "gpuaug, decoded cache"


def tables(everything: bool) -> dict[str, Loaders]:
    whole: Loaders = {}
    host: Loaders = {}
    if find_spec("nvidia") and find_spec("nvidia.dali"):
        from nvidia.dali import __version__ as dali_version

        whole[f"DALI {dali_version}"] = dali
        host[f"DALI {dali_version}"] = partial(dali, host_stage=True)
    else:
        print("DALI is not installed, and is left out: pip install '.[dali]'\n")
    whole[f"webdataset {version('webdataset')} + torchvision"] = webdataset
    whole["gpuaug"], host["gpuaug"] = ours, partial(ours, host_stage=True)
    if not everything:
        return {"Whole pipeline": whole}
    whole["gpuaug, first epoch"] = partial(ours, first_epoch=True)
    whole["gpuaug, `seek_index=False`"] = partial(ours, seek_index=False)
    host['gpuaug, `decode="scaled"`'] = partial(host["gpuaug"], decode="scaled")
    host[_CACHED] = partial(host["gpuaug"], decoded_cache_size="4 GB")
    return {"Whole pipeline": whole, "Host stage": host}


def main() -> None:
    parser = timing.parser(__doc__, rounds=11)
    parser.add_argument("--device", default=None)
    parser.add_argument(
        "--all", action="store_true", help="also the host stage, and other settings"
    )
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*DataLoader will create")
    device = machine.device(options.device)
    print(f"{timing.processor()}, {cuda.describe(device)}, {options.threads} threads")

    with timing.shards(options.shards) as shards:
        epoch = len(gpuaug.Dataset(shards, options.batch_size))

        def measure(name: str, loader: Callable[..., Batches], on: torch.device) -> float:
            batches = loader(shards, options.batch_size, options.threads, on)
            timed = options.batches * (10 if name == _CACHED else 1)
            # A photo that was not worth cutting in one epoch gets its index in a later one.
            return timing.rate(batches, epoch * (2 if "gpuaug" in name else 1), timed, on)

        for title, loaders in tables(options.all).items():
            on = torch.device("cpu") if title == "Host stage" else device
            measures = {name: partial(measure, name, made, on) for name, made in loaders.items()}
            report(title, timing.take_turns(measures, options.rounds))


def report(title: str, rates: dict[str, list[float]]) -> None:
    peers = [name for name in rates if not name.startswith("gpuaug")]
    heads = [title, "Images/s", *(f"To {name.split()[0]} | Range" for name in peers)]
    print(f"\n| {' | '.join(heads)} |\n{'|---' * (2 + 2 * len(peers))}|")
    for name, own in rates.items():
        cells = ["| " if name in peers else timing.ratio(own, rates[peer]) for peer in peers]
        print(f"| {' | '.join([name, f'{statistics.median(own):,.0f}', *cells])} |", flush=True)


if __name__ == "__main__":
    main()
