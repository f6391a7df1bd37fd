"""Time JPEG decoding on a GPU: its kernels, the loader on a few cores, and what a step loses.

    python -m benchmarks.jpeg_gpu [--shards SHARDS] [--rehearse]

With --rehearse it runs interpreted on the CPU, with tiny sizes, and its times mean nothing.
"""

import argparse
import contextlib
import math
import os
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch

import gpuaug
from benchmarks import timing
from benchmarks.contenders import SIZE, ours, readers, torchvision
from gpuaug.core.system import cuda, machine

CORES = 2, 4, 16
PLACES = "host", "device"


def seconds_each(work: Callable[[], Any], times: int, device: torch.device) -> float:
    work()
    cuda.synchronize(device)
    began = time.perf_counter()
    for _ in range(times):
        work()
    cuda.synchronize(device)
    return (time.perf_counter() - began) / times


def kernels(shards: list[str], device: torch.device, options: argparse.Namespace) -> None:
    """Each launch of one real batch again, with the L2 cache emptied before it."""
    from triton.testing import do_bench

    from gpuaug.kernels import (
        jpeg,
        jpeg_colour,
        jpeg_huffman,
        jpeg_idct,
        jpeg_seek,
        jpeg_tables,
        jpeg_walk,
    )

    launchers = {
        "Tables": (jpeg_tables, "expand"),
        "Walk": (jpeg_walk, "walk_all"),
        "Seek points": (jpeg_seek, "find"),
        "All on the side stream": (jpeg, "search"),
        "Huffman": (jpeg_huffman, "decode"),
        "IDCT": (jpeg_idct, "transform"),
        "Colour": (jpeg_colour, "convert"),
        "All on the training stream, with zeroing": (jpeg, "decode"),
    }
    with contextlib.ExitStack() as stack:
        spies = {
            title: stack.enter_context(mock.patch.object(module, name, wraps=getattr(module, name)))
            for title, (module, name) in launchers.items()
        }
        data = stack.enter_context(dataset(shards, options.batch_size, "device", device))
        next(iter(data))
    if data.decode_on != "device":
        sys.exit("The device failed its self-test.")
    stats = data.stats()
    print(f"The device decoded {stats['device_decodes']}, and handed {stats['handed_back']} back.")
    print("\n| Kernels | µs |\n|---|---|")
    for title, (module, name) in launchers.items():
        call = spies[title].call_args
        launch = partial(getattr(module, name), *call.args, **call.kwargs)
        if options.rehearse:
            milliseconds = 1e3 * seconds_each(launch, 1, device)
        else:
            milliseconds = do_bench(launch, return_mode="median")
        print(f"| {title} | {1e3 * milliseconds:,.0f} |")


def dataset(shards: list[str], rows: int, place: str, device: torch.device) -> gpuaug.Dataset:
    steps = [gpuaug.RandomResizedCrop(SIZE), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]
    settings = {"backend": "triton", "decode_on": place, "steps_per_epoch": math.inf}
    return gpuaug.Dataset(shards, rows, transform=steps, device=device, label=None, **settings)


def throughput(shards: list[str], device: torch.device, options: argparse.Namespace) -> None:
    print(
        '\n| Cores | `"host"`, images/s | `"device"` | torchvision\'s decoder |\n'
        + "|---" * 4
        + "|"
    )
    rows = options.batch_size
    untimed = 1 if options.rehearse else 2 * len(gpuaug.Dataset(shards, rows))
    rate = partial(timing.rate, untimed=untimed, timed=options.batches, device=device, seconds=1.5)
    for cores in (count for count in CORES if count <= machine.threads()):
        settings = shards, rows, cores, device
        with timing.on_cores(cores):
            rates = [rate(ours(*settings, backend="triton", decode_on=place)) for place in PLACES]
            rates.append(rate(torchvision(*settings), untimed=0, workers=readers(cores)))
        print(f"| {cores} | {' | '.join(f'{each:,.0f}' for each in rates)} |", flush=True)


def training(shards: list[str], device: torch.device, options: argparse.Namespace) -> None:
    import timm

    rows, steps = options.batch_size, 1 if options.rehearse else 10
    if not options.rehearse and torch.cuda.get_device_properties(device).total_memory < 30 << 30:
        rows //= 4
    model = timm.create_model("vit_base_patch16_224", depth=1 if options.rehearse else 12).to(
        device
    )
    optimizer = torch.optim.AdamW(model.parameters())

    def step(images: Callable[[], torch.Tensor]) -> None:
        with torch.autocast(device.type):
            loss = model(images()).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    fixed = torch.randn(rows, 3, SIZE, SIZE, device=device)
    alone = seconds_each(partial(step, lambda: fixed), steps, device)
    print(
        f"\n| ViT-B, batches of {rows} | Decoded on | ms a step | To no loader |\n"
        + "|---" * 4
        + "|"
    )
    print(f"| No loader | | {1e3 * alone:.1f} | |")
    for place in *PLACES, "auto":
        with dataset(shards, rows, place, device) as data:
            images = (batch.images for batch in data)
            # The seek indexes are made, and "auto" sees enough of the loop to choose.
            seconds_each(
                partial(step, images.__next__), steps * (6 if place == "auto" else 1), device
            )
            taken = seconds_each(partial(step, images.__next__), steps, device)
        print(
            f'| `"{place}"` | {data.decode_on} | {1e3 * taken:.1f} | {taken / alone:.3f}x |',
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shards", help="plain tars with .jpg and .cls (default: synthetic)")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, to try the code")
    options = parser.parse_args()
    options.batch_size, options.batches = (1, 1) if options.rehearse else (256, 1000)
    if options.rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    elif not cuda.gpu_count():
        sys.exit("torch finds no GPU. --rehearse runs without one.")
    warnings.filterwarnings("ignore", message=".*DataLoader will create")
    device = machine.device("cpu" if options.rehearse else None)
    print(f"{timing.processor()}, {cuda.describe(device)}\n")
    with timing.shards(options.shards) as shards:
        for measure in kernels, throughput, training:
            measure(shards, device, options)


if __name__ == "__main__":
    main()
