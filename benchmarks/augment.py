"""Measure the host's time in `Augment`, for a dense batch that is on the device already.

    python -m benchmarks.augment

It also measures what DeiT's policy, erasing and mixing add to that. The launches are stubbed, so it
needs no GPU. It exits with 1 if a target is missed.
"""

import os
import statistics
import sys
import time
from functools import cache
from unittest import mock

import torch

import gpuaug
from benchmarks import timing
from gpuaug.core.system import cuda, machine
from gpuaug.transforms.policies.timm import deit_policy

ROWS, CALLS, TARGET_MS = 256, 2000, 0.5
DEIT_TARGET_US, DEIT_LAUNCHES = 10, 8  # More for each photo, and launches after the resize.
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


def deit_extra(batch: torch.Tensor) -> tuple[float, int]:
    """Microseconds for each photo, and launches, beyond those of the crop alone."""
    from gpuaug.kernels import resize

    policy = deit_policy(fill=(124, 116, 104))
    erasing = gpuaug.RandomErasing(0.25, value="random")
    plain = gpuaug.Augment(STEPS, backend="triton")
    deit = gpuaug.Augment([*STEPS[:2], policy, STEPS[2], erasing], backend="triton")
    mix = gpuaug.Mix(1000, mixup=0.8, cutmix=1.0, smoothing=0.1)
    labels = list(range(len(batch)))
    calls = [lambda: plain(batch), lambda: mix(deit(batch), labels, backend="triton")]
    kernel = next(value for value in vars(resize).values() if hasattr(value, "warmup"))

    seconds: list[list[float]] = [[], []]
    launches = [0, 0]
    launched: list[None] = []
    with (
        mock.patch.object(type(kernel), "run", lambda *args, **kwargs: launched.append(None)),
        mock.patch.object(torch, "empty", cache(torch.empty)),  # As a GPU's allocator does.
    ):
        for _ in range(CALLS // 4):
            for number, call in enumerate(calls):
                launched.clear()
                began = time.perf_counter()
                call()
                seconds[number].append(time.perf_counter() - began)
                launches[number] = len(launched)
    extra = statistics.median(seconds[1]) - statistics.median(seconds[0])
    return 1e6 * extra / len(batch), launches[1] - launches[0]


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
    extra, launches = deit_extra(batch)
    print(f"DeiT's steps and mixing add {extra:.1f} µs a photo, and {launches} launches")
    if extra > DEIT_TARGET_US or not 0 < launches <= DEIT_LAUNCHES:
        sys.exit(f"That misses the target of {DEIT_TARGET_US} µs and {DEIT_LAUNCHES} launches.")
    if max(times.values()) > TARGET_MS:
        sys.exit(f"That misses the target of {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
