"""Measure the host's time in `Augment`, for a dense batch that is on the device already.

    python -m benchmarks.augment

The launches are stubbed, so it needs no GPU. It exits with 1 if the target is missed.
"""

import os
import statistics
import sys
import time
from unittest import mock

import torch

import gpuaug
from benchmarks import timing
from gpuaug.core import cuda, machine

ROWS, CALLS, TARGET_MS = 256, 2000, 0.5
STEPS = [gpuaug.RandomResizedCrop(224), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]


def milliseconds(batch: torch.Tensor) -> float:
    from gpuaug.kernels import resize

    augment, times = gpuaug.Augment(STEPS, backend="triton"), []
    # On the CPU a new output means mapping memory, where a GPU's allocator hands back the last.
    out = torch.empty(len(batch), 3, 224, 224, device=batch.device)
    packed = batch.permute(0, 2, 3, 1).contiguous()
    with (
        mock.patch.object(resize, "resize", lambda *args, **kwargs: None),
        mock.patch.object(gpuaug.backends.output.Output, "allocate", lambda *args: out),
        # On a GPU this is one more launch, which a planar batch needs.
        mock.patch.object(torch.Tensor, "contiguous", lambda tensor: packed),
    ):
        for seed in range(CALLS):
            began = time.perf_counter()
            augment(batch, seed=seed)
            times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times)


def main() -> None:
    device = machine.device(None)
    if device.type == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    batch = torch.zeros((ROWS, 375, 500, 3), dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
    batches = {"channels-last": batch, "planar": batch.contiguous()}
    times = {name: milliseconds(images) for name, images in batches.items()}
    print(f"{timing.processor()}, {cuda.describe(device)}")
    for name, taken in times.items():
        print(f"Host time of a call for {ROWS} {name} images: {taken:.2f} ms")
    if max(times.values()) > TARGET_MS:
        sys.exit(f"That misses the target of {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
