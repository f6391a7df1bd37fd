"""Train a small I-JEPA (Assran et al., 2023) on the CPU or a GPU, alone or under torchrun.

    python examples/train_ijepa.py                                 # on synthetic shards
    torchrun --nproc-per-node 8 examples/train_ijepa.py --shards 'train-{000..146}.tar'

Run it again after any interruption, and it goes on from its checkpoint, in mid-epoch.
"""

import argparse
import copy
import math
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

import gpuaug


def transformer(width: int, depth: int) -> nn.Module:
    def layer() -> nn.Module:
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        return nn.TransformerEncoderLayer(width, max(width // 32, 1), 4 * width, **options)

    return nn.Sequential(*(layer() for _ in range(depth)), nn.LayerNorm(width))


def positions(side: int, width: int) -> Tensor:
    """Fixed sines and cosines of each patch's row and column: [side * side, width]."""
    places = torch.cartesian_prod(torch.arange(side), torch.arange(side))
    angles = places[:, :, None] / 100 ** torch.linspace(0, 1, width // 4)
    return torch.cat([angles.sin(), angles.cos()], dim=2).flatten(1)


def pick(tokens: Tensor, indices: Tensor) -> Tensor:
    return tokens.take_along_dim(indices[:, :, None], dim=1)


class Encoder(nn.Module):
    def __init__(self, size: int, patch: int, width: int, depth: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(3, width, patch, stride=patch)
        self.blocks = transformer(width, depth)
        self.register_buffer("positions", positions(size // patch, width))

    def forward(self, images: Tensor, context: Tensor | None = None) -> Tensor:
        tokens = self.embed(images).flatten(2).mT + self.positions
        return self.blocks(tokens if context is None else pick(tokens, context))


class Student(nn.Module):
    """Encodes the context, and predicts from it the features of each target block."""

    def __init__(self, encoder: Encoder, width: int, depth: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.query = nn.Parameter(torch.zeros(width))
        self.predictor = nn.Sequential(transformer(width, depth), nn.Linear(width, width))

    def forward(self, images: Tensor, context: Tensor, targets: list[Tensor]) -> Tensor:
        places = self.encoder.positions
        seen = (self.encoder(images, context) + places[context]).repeat(len(targets), 1, 1)
        queries = self.query + places[torch.cat(targets)]
        return self.predictor(torch.cat([seen, queries], dim=1))[:, seen.shape[1] :]


def loss_of(student: nn.Module, teacher: Encoder, batch: gpuaug.Batch) -> Tensor:
    with torch.no_grad():
        features = teacher(batch.images)
        features = F.layer_norm(features, features.shape[-1:])
        wanted = torch.cat([pick(features, target) for target in batch.target_masks])
    predicted = student(batch.images, batch.context_masks[0], batch.target_masks)
    return F.smooth_l1_loss(predicted, wanted)


def parse() -> argparse.Namespace:
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0], formatter_class=formatter)
    add = parser.add_argument
    add("--shards", help="WebDataset shards, or synthetic ones")
    add("--checkpoint", type=Path, default="ijepa.pt", help="written, and resumed from")
    add("--steps", type=int, default=200, help="in all")
    add("--save-every", type=int, default=20, help="steps")
    add("--batch-size", type=int, default=16, help="per rank")
    add("--size", type=int, default=64, help="of the images")
    add("--patch-size", type=int, default=8, help="in pixels")
    add("--width", type=int, default=64, help="of the model, a multiple of 32")
    add("--depth", type=int, default=2, help="of the encoder")
    add("--lr", type=float, default=3e-3, help="at its peak")
    add("--device", help="cpu or cuda, or a GPU if there is one")
    return parser.parse_args()


def main() -> None:
    options = parse()
    data = gpuaug.Dataset(
        options.shards or gpuaug.synthetic_shards(),
        options.batch_size,
        transform=[gpuaug.RandomResizedCrop(options.size, scale=(0.3, 1.0)), gpuaug.Normalize()],
        masks=gpuaug.MultiBlockMask(options.patch_size),
        label=None,
        seed=0,  # Of the order, the crops and the masks.
        drop_last=True,  # Otherwise, leave rows that are not batch.valid out of the loss.
        device=options.device,
    )
    if data.device.type == "cuda":
        torch.cuda.set_device(data.device)
    distributed = "RANK" in os.environ
    if distributed:
        dist.init_process_group("nccl" if data.device.type == "cuda" else "gloo")
    leader = not distributed or dist.get_rank() == 0

    torch.manual_seed(0)  # Of the weights. The Dataset was given its own seed.
    encoder = Encoder(options.size, options.patch_size, options.width, options.depth)
    student = Student(encoder, options.width, max(options.depth // 2, 1)).to(data.device)
    teacher = copy.deepcopy(encoder).requires_grad_(False)
    optimizer = torch.optim.AdamW(student.parameters(), weight_decay=0.04)
    parts = {"student": student, "teacher": teacher, "optimizer": optimizer, "data": data}

    step = 0
    if options.checkpoint.exists():
        saved = torch.load(options.checkpoint, map_location="cpu")
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        if leader:
            print(f"{options.checkpoint} holds {step} of {options.steps} steps", flush=True)
    model = nn.parallel.DistributedDataParallel(student) if distributed else student

    while step < options.steps:
        for batch in data:
            done = step / options.steps
            warmup = min((step + 1) / 10, 1)
            cosine = (1 + math.cos(math.pi * done)) / 2
            optimizer.param_groups[0]["lr"] = options.lr * warmup * cosine
            loss = loss_of(model, teacher, batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            for slow, fast in zip(teacher.parameters(), encoder.parameters(), strict=True):
                slow.lerp_(fast.detach(), 0.004 * (1 - done))  # Momentum 0.996, rising to 1.

            step += 1
            if leader and (step % options.save_every == 0 or step == options.steps):
                # The loader's state is the same on all ranks, so one of them saves it.
                saved = {name: part.state_dict() for name, part in parts.items()}
                partial = options.checkpoint.with_suffix(".partial")
                torch.save(saved | {"step": step}, partial)
                partial.replace(options.checkpoint)
                print(f"step {step} epoch {batch.epoch} loss {loss.item():.4f}", flush=True)
            if step == options.steps:
                break
    if distributed:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
