"""Compare recipes.dinov2 with the same recipe in Pillow, torchvision and a DataLoader.

    python -m benchmarks.recipes [--shards SHARDS] [--threads 2] [--device cpu]

Both decode each photo once, make two global and eight local views with the published crops and
colours, and deliver DINOv2's dict in float16 with its masks. torchvision has its JPEGs in memory,
so it is not charged for reading.
"""

import math
import random
import tempfile
import warnings
from typing import Any

import numpy as np
import torch
import torchvision
from torchvision import transforms as vision

import gpuaug
from benchmarks import peers, timing
from benchmarks.contenders import MEAN, STD, Batches
from gpuaug.core.system import machine

GRID = 14  # Patches along a side.


def ours(shards: list[str], batch_size: int, threads: int, device: torch.device) -> Batches:
    with tempfile.TemporaryDirectory() as cache:
        settings = {"threads": threads, "device": device, "cache_dir": cache}
        with gpuaug.recipes.dinov2(
            shards, batch_size, steps_per_epoch=math.inf, **settings
        ) as data:
            for batch in data:
                yield batch["collated_global_crops"][:batch_size]


def view(size: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> Any:
    return vision.Compose(
        [
            vision.RandomResizedCrop(size, scale, interpolation=vision.InterpolationMode.BICUBIC),
            vision.RandomHorizontalFlip(),
            vision.RandomApply([vision.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            vision.RandomGrayscale(p=0.2),
            vision.RandomApply([vision.GaussianBlur(9, (0.1, 2.0))], p=blur),
            vision.RandomSolarize(128, p=solarize),
            vision.ToTensor(),
            vision.Normalize(MEAN, STD),
        ]
    )


VIEWS = [
    view(224, (0.32, 1), 0),
    view(224, (0.32, 1), 0.9, 0.2),
    *[view(96, (0.05, 0.32), 0.5)] * 8,
]


def views(sample: peers.Sample) -> list[torch.Tensor]:
    image = peers.photo(sample)
    return [transform(image) for transform in VIEWS]


def block_mask(goal: int) -> np.ndarray:
    """Add blocks until `goal` patches are hidden, or ten in a row do not fit."""
    mask, missing, misses = np.zeros((GRID, GRID), bool), goal, 0
    while missing and misses < 10:
        area, aspect = random.uniform(4, missing), 0.3 ** random.uniform(-1, 1)
        height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        misses += 1
        if max(height, width) < GRID:
            top, left = random.randint(0, GRID - height), random.randint(0, GRID - width)
            block = mask[top : top + height, left : left + width]
            if 0 < (new := block.size - np.count_nonzero(block)) <= missing:
                block[:], missing, misses = True, missing - new, 0
    return mask


def collate(samples: list[list[torch.Tensor]]) -> dict[str, Any]:
    by_view = [image for images in zip(*samples, strict=True) for image in images]
    rows = 2 * len(samples)
    edges = np.linspace(0.1, 0.5, rows // 2 + 1) * GRID**2
    goals = [int(random.uniform(*edges[i : i + 2])) for i in range(rows // 2)] + [0] * (rows // 2)
    masks = torch.from_numpy(np.stack([block_mask(goal) for goal in random.sample(goals, rows)]))
    counts = masks.sum((1, 2))
    return {
        "collated_global_crops": torch.stack(by_view[:rows]).half(),
        "collated_local_crops": torch.stack(by_view[rows:]).half(),
        "collated_masks": masks.flatten(1),
        "mask_indices_list": masks.flatten().nonzero()[:, 0],
        "masks_weight": counts.reciprocal().repeat_interleave(counts),
        "upperbound": int(edges[1:].astype(int).sum()),
        "n_masked_patches": counts.sum()[None],
    }


def theirs(shards: list[str], batch_size: int, threads: int, device: torch.device) -> Batches:
    loader = peers.loader(
        peers.Endless(shards, views), batch_size, threads, device, collate_fn=collate
    )
    for batch in loader:
        tensors = {name: value for name, value in batch.items() if name != "upperbound"}
        moved = {name: value.to(device, non_blocking=True) for name, value in tensors.items()}
        yield moved["collated_global_crops"][:batch_size]


def main() -> None:
    parser = timing.parser(__doc__, rounds=5)
    parser.add_argument("--device", default=None)
    parser.set_defaults(batch_size=25)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*DataLoader will create")
    device = machine.device(options.device)

    with timing.shards(options.shards) as shards:
        arguments = shards, options.batch_size, options.threads, device
        epoch = len(gpuaug.Dataset(shards, options.batch_size))
        timed = options.batches
        measures = {
            "`gpuaug.recipes.dinov2`": lambda: timing.rate(ours(*arguments), epoch, timed, device),
            # It keeps nothing from one epoch to the next, so it needs no untimed one.
            f"torchvision {torchvision.__version__} in a DataLoader": lambda: timing.rate(
                theirs(*arguments), 0, timed, device, workers=options.threads
            ),
        }
        rates = timing.take_turns(measures, options.rounds)

    timing.report("Photos", rates, device, options.threads)


if __name__ == "__main__":
    main()
