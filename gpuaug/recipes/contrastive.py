"""The recipe of image-text pairs, for open_clip's training and evaluation loops."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils.data import DistributedSampler

import gpuaug
from gpuaug.core import checks
from gpuaug.core.system import cuda
from gpuaug.core.values.record import Record
from gpuaug.dataset.dataset import Dataset
from gpuaug.dataset.lookalike import EpochSampler
from gpuaug.order.ranks import Ranks
from gpuaug.recipes.base import dataset
from gpuaug.samples.captions import Caption
from gpuaug.samples.member_decoder import MemberDecoder
from gpuaug.samples.members import is_name

Tokenizer = Callable[[list[str]], Any]

_MEAN = 0.48145466, 0.4578275, 0.40821073
_STD = 0.26862954, 0.26130258, 0.27577711
_RANKS = "rank", "world_size", "group"
_FIXED_LENGTH = (
    'For one from transformers, pass lambda texts: tokenizer(texts, padding="max_length", '
    'truncation=True, return_tensors="pt").input_ids.'
)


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
        tokenizer: Takes a list of captions, and returns their tokens at a fixed length, or those
            and a mask for "text_valid". Without one, "text" is a list of captions.
        train: If false, this rank gets every good sample once, in order, with a central crop.
        caption: A member, or "json:FIELD". A sample without text there is a bad one.
        num_samples: Of an epoch, on all ranks together. By default an epoch is one lap.
        weights: For each source in "a::b", how often its samples come, as "1::2.5". Only their
            ratios count, so they need `num_samples`.
        accum_freq: How many batches the training loss compares with each other.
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
    if not train and (num_samples is not None or weights is not None):
        raise gpuaug.SettingsError(
            "train=False gives each sample once. Leave out num_samples and weights."
        )
    if weights is not None:
        if num_samples is None or options.get("resample"):
            raise gpuaug.SettingsError("With weights, pass num_samples, and no resample=True.")
        source = _weighted(source, weights)
    crop: list[Any] = [gpuaug.RandomResizedCrop(size, scale=(0.9, 1.0), interpolation="bicubic")]
    if not train:
        crop = [gpuaug.Resize(size, interpolation="bicubic"), gpuaug.CenterCrop(size)]
    fields = checks.items(options.pop("fields", ()))
    text = Caption(caption) if tokenizer is None else _TokenizedCaption(caption, tokenizer)
    published: dict[str, Any] = {
        "transform": [*crop, gpuaug.Normalize(_MEAN, _STD)],
        "fields": [*(name for name in fields if name != caption), text],
        "label": None,
        "exif": False,  # open_clip takes photos as they are stored.
        "shuffle": train,
        "drop_last": train,
        "output": partial(_pairs, caption=text, others=fields, train=train),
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


def _weighted(source: Any, weights: str | Sequence[float]) -> gpuaug.Blend:
    """open_clip draws shards by weight and reads them whole, so a weight counts laps."""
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
    # A part of a lap would be rounded to whole samples, and so change the ratios.
    least = min((own for own in laps if own > 0), default=1)
    return gpuaug.Blend(
        gpuaug.Part(one, repetitions=own / least) for one, own in zip(sources, laps, strict=True)
    )


def _steps(num_samples: int, rows: int, accum_freq: int) -> int:
    """Round up to full batches, and then drop those that open_clip would load and not train on."""
    batches = -(-checks.integer("num_samples", num_samples) // rows)
    if batches < accum_freq:
        raise gpuaug.SettingsError(
            f"num_samples={num_samples:,} leaves no step, which takes {rows * accum_freq:,}."
        )
    return batches - batches % accum_freq


class _Text(str):
    """A caption, with the tokenizer's results for it alone."""

    tensors: tuple[torch.Tensor, ...]


class _TokenizedCaption(Caption):
    """Tokenizes on the decode threads. On the loop's, a GPU could wait 0.1 ms for each caption."""

    _tokenizer: Tokenizer
    _lock: threading.Lock  # transformers' tokenizers are not safe on several threads.

    def __new__(cls, name: str, tokenizer: Tokenizer) -> _TokenizedCaption:
        self = super().__new__(cls, name)
        self._tokenizer = tokenizer
        self._lock = threading.Lock()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self._tokenizer)

    def read(self, record: Record, decoder: MemberDecoder) -> _Text:
        caption = super().read(record, decoder)
        with self._lock:
            result = self._tokenizer([caption])
        text = _Text(caption)
        text.tensors = result if isinstance(result, tuple) else (result,)
        if len(text.tensors) > 2 or not all(map(torch.is_tensor, text.tensors)):
            problem = f"must return a tensor of tokens, not a {type(result).__name__}"
            raise gpuaug.SettingsError(f"The tokenizer {problem}. {_FIXED_LENGTH}")
        return text


def _pairs(
    batch: gpuaug.Batch, *, caption: Caption, others: Sequence[str], train: bool
) -> dict[str, Any] | None:
    """Evaluation counts every row, so it gets only the valid ones, or None if there are none."""
    images, fields = batch.images, batch.fields
    if not (train or batch.valid.all()):
        rows = batch.valid.nonzero().flatten().tolist()
        if not rows:
            return None
        images = images[rows]
        fields = {name: [values[row] for row in rows] for name, values in fields.items()}
    pairs = {name: fields[name] for name in others} | {"image": images, "text": fields[caption]}
    if isinstance(caption, _TokenizedCaption):
        pairs |= _tokens(fields[caption], images.device)
    return pairs


def _tokens(texts: Sequence[_Text], device: torch.device) -> dict[str, torch.Tensor]:
    if len({text.tensors[0].shape for text in texts}) > 1:
        raise gpuaug.SettingsError(f"The tokenizer must pad to a fixed length. {_FIXED_LENGTH}")
    columns = zip(*(text.tensors for text in texts), strict=True)
    named = zip(("text", "text_valid"), columns, strict=False)
    return {name: cuda.send(torch.cat(rows), device) for name, rows in named}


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
