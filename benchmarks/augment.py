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
from gpuaug import cuda, machine

ROWS, CALLS, TARGET_MS = 256, 2000, 0.5
STEPS = [gpuaug.RandomResizedCrop(224), gpuaug.RandomHorizontalFlip(), gpuaug.Normalize()]


def milliseconds(batch: torch.Tensor) -> float:
    from gpuaug.kernels import resize

    augment, times = gpuaug.Augment(STEPS, backend="triton"), []
    # On the CPU a new output means mapping memory, where a GPU's allocator hands back the last.
    out = torch.empty(len(batch), 3, 224, 224, device=batch.device)
    with (
        mock.patch.object(resize, "resize", lambda *args, **kwargs: None),
        mock.patch.object(gpuaug.backends.Output, "allocate", lambda *args: out),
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
    one, many = milliseconds(batch[:1]), milliseconds(batch)
    print(f"{timing.processor()}, {cuda.describe(device)}")
    print(f"Host time of a call: {one:.2f} ms for 1 image, {many:.2f} ms for {ROWS}.")
    if many > TARGET_MS:
        sys.exit(f"That misses the target of {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
