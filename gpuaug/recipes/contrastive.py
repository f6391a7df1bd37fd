"""The recipe of image-text pairs, for open_clip's training and evaluation loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.data import DistributedSampler

import gpuaug
from gpuaug.core import checks
from gpuaug.core.system import cuda
from gpuaug.dataset.dataset import Dataset
from gpuaug.dataset.lookalike import EpochSampler
from gpuaug.order.ranks import Ranks
from gpuaug.recipes.base import dataset
from gpuaug.samples.captions import Caption
from gpuaug.samples.members import is_name

Tokenizer = Callable[[list[str]], Any]

_MEAN = 0.48145466, 0.4578275, 0.40821073
_STD = 0.26862954, 0.26130258, 0.27577711
_RANKS = "rank", "world_size", "group"


def clip(
    source: Any,
    batch_size: int,
    tokenizer: Tokenizer | None = None,
    *,
    size: int = 224,
    train: bool = True,
    caption: str = "txt",
    num_samples: int | None = None,
    weights: str | Sequence[float] | None = None,
    accum_freq: int = 1,
    **options: Any,
) -> ImageTextDataset:
    """open_clip's dicts of "image" and "text", from shards such as img2dataset writes.

        data = clip("cc3m/{00000..00331}.tar", 256, open_clip.get_tokenizer("ViT-B-32"))
        for batch in data: model(batch["image"], batch["text"])

    Args:
        tokenizer: Takes a list of captions, and returns their tokens, or those and a mask for
            "text_valid". Without one, "text" is the list.
        train: If false, this rank gets every good sample once, in order, with a central crop.
        caption: A member, or "json:FIELD". A sample without text there is a bad one.
        num_samples: Of an epoch, on all ranks together. By default an epoch is one lap.
        weights: For each source in "a::b", how often its samples come, as "1::2.5".
        accum_freq: How many batches the loss compares with each other.
        options: Dataset keywords, which replace the published values. Each of `fields` comes under
            its own name.
    """
    train = checks.flag("train", train)
    accum_freq = checks.integer("accum_freq", accum_freq)
    if not (tokenizer is None or callable(tokenizer)):
        raise gpuaug.SettingsError(
            f"tokenizer must be like open_clip.get_tokenizer(name), not {tokenizer!r}."
        )
    if not is_name(caption):
        raise gpuaug.SettingsError(f'caption must be like "txt" or "json:FIELD", not {caption!r}.')
    if not train and (num_samples is not None or weights is not None or accum_freq > 1):
        raise gpuaug.SettingsError(
            "train=False gives each sample once. Leave out num_samples, weights and accum_freq."
        )
    if weights is not None:
        source = _weighted(source, weights, resample=options.get("resample", False))
    crop: list[Any] = [gpuaug.RandomResizedCrop(size, scale=(0.9, 1.0), interpolation="bicubic")]
    if not train:
        crop = [gpuaug.Resize(size, interpolation="bicubic"), gpuaug.CenterCrop(size)]
    published: dict[str, Any] = {
        "transform": [*crop, gpuaug.Normalize(_MEAN, _STD)],
        "fields": [Caption(caption), *checks.items(options.pop("fields", ()))],
        "label": None,
        "shuffle": train,
        "drop_last": train,
        "output": partial(_pairs, tokenizer=tokenizer, caption=caption, train=train),
    }
    ranks = {name: options[name] for name in _RANKS if name in options}
    if not (train or ranks):  # open_clip evaluates on one rank.
        published["world_size"] = 1
    if num_samples is not None:
        _, world_size = Ranks(**ranks).resolve()
        rows = checks.integer("batch_size", batch_size) * world_size
        published["steps_per_epoch"] = _steps(num_samples, rows, accum_freq)
    data = dataset(source, batch_size, published, options, kind=ImageTextDataset)
    assert isinstance(data, ImageTextDataset)
    data._wiring.samples.contrasted = accum_freq if train else None
    return data


def _weighted(source: Any, weights: str | Sequence[float], *, resample: bool) -> gpuaug.Blend:
    """open_clip draws shards by weight and reads them whole, so a weight counts laps."""
    if resample:
        raise gpuaug.SettingsError("weights need no resample=True. Leave that out.")
    sources = source.split("::") if isinstance(source, str) else checks.items(source)
    try:
        laps = list(map(float, weights.split("::") if isinstance(weights, str) else weights))
    except (TypeError, ValueError):
        raise gpuaug.SettingsError(f'weights must be like "1::2.5", not {weights!r}.') from None
    if len(laps) != len(sources):
        raise gpuaug.SettingsError(
            f'There are {len(laps)} weights. Name as many sources, as "a/*.tar::b/*.tar" or a '
            f"list, not {source!r:.80}."
        )
    return gpuaug.Blend(
        gpuaug.Part(one, repetitions=own) for one, own in zip(sources, laps, strict=True)
    )


def _steps(num_samples: int, rows: int, accum_freq: int) -> int:
    """Round up to full batches, and then drop those that open_clip would load and not train on."""
    batches = -(-checks.integer("num_samples", num_samples) // rows)
    if batches < accum_freq:
        raise gpuaug.SettingsError(
            f"num_samples={num_samples:,} leaves no step, which takes {rows * accum_freq:,}."
        )
    return batches - batches % accum_freq


def _pairs(
    batch: gpuaug.Batch, *, tokenizer: Tokenizer | None, caption: str, train: bool
) -> dict[str, Any] | None:
    """Evaluation counts every row, so it gets only the valid ones, or None if there are none."""
    images, fields = batch.images, dict(batch.fields)
    if not (train or batch.valid.all()):
        rows = batch.valid.nonzero().flatten().tolist()
        if not rows:
            return None
        images = images[rows]
        fields = {name: [values[row] for row in rows] for name, values in fields.items()}
    captions = fields.pop(caption)
    text = _tokens(tokenizer, captions, images.device) if tokenizer else {"text": captions}
    return fields | {"image": images} | text


def _tokens(tokenizer: Tokenizer, captions: list[str], device: torch.device) -> dict[str, Any]:
    result = tokenizer(captions)
    tensors = result if isinstance(result, tuple) else (result,)
    if len(tensors) > 2 or not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
        raise gpuaug.SettingsError(
            f"The tokenizer must return a tensor of tokens, not a {type(result).__name__}. For "
            'one from transformers, pass lambda texts: tokenizer(texts, padding="max_length", '
            'truncation=True, return_tensors="pt").input_ids.'
        )
    named = zip(("text", "text_valid"), tensors, strict=False)
    return {name: cuda.send(tensor, device) for name, tensor in named}


class ImageTextDataset(Dataset):
    """A Dataset with what open_clip's loops ask of their loader."""

    @property
    def num_batches(self) -> int:
        """Of an epoch, on each rank."""
        return len(self)

    @property
    def num_samples(self) -> int:
        """Of an epoch, on all ranks together. In evaluation, that includes those to be skipped."""
        schedule = self._feed.schedule()
        rows = len(schedule) * schedule.global_size
        return rows if schedule.steps_per_epoch else min(rows, schedule.samples)

    @property
    def sampler(self) -> Any:
        """For DataInfo(data, data.sampler), whose `set_epoch` then reaches this Dataset."""
        return _Sampler(self)

    def __iter__(self) -> Iterator[Any]:
        batches = super().__iter__()
        if self._wiring.samples.contrasted:
            return batches
        return filter(lambda batch: batch is not None, batches)


class _Sampler(EpochSampler, DistributedSampler[int]):
    """DataInfo passes over a sampler of any other class in silence."""

    def __iter__(self) -> Iterator[int]:
        raise TypeError("gpuaug's sampler only sets the epoch. Iterate over the Dataset.")
