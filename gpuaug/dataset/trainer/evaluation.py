"""Makes Trainer's evaluation loop count each sample once.

A model's loss is a mean over its batch, so fillers and substitutes are cut out before the model
sees them. Ranks then have different numbers of rows, which Trainer's own gathering cannot join.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any, NamedTuple

import torch

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.batch import Batch
from gpuaug.dataset.dataset import Dataset
from gpuaug.dataset.trainer.training import from_each_rank, rewind


class _Loss(NamedTuple):
    """A batch's loss. Trainer repeats that for each row of a full batch, and averages all."""

    value: torch.Tensor
    rows: int

    def repeat(self, full_batch: int) -> torch.Tensor:
        return self.value.repeat(self.rows)


class _RowList(list[Any]):
    """Labels with an item for each row, as DETR's. Other lists have one for each layer or such."""


class Evaluation:
    """The loader of one evaluation or prediction, and the gathering of its results."""

    def __init__(self, trainer: Any, data: Dataset, *, predicts: bool) -> None:
        if predicts and data._feed.buckets:
            raise SettingsError(
                "Predictions come in the source's order, and a Bucketed has another. Give the "
                "Dataset the source itself."
            )
        self.dataset = data.dataset
        self._data = data
        self._trainer = trainer
        self._accelerator = trainer.accelerator
        self._predict = trainer.prediction_step
        self._pad = trainer.accelerator.pad_across_processes
        args = trainer.args
        self._joins_batches = args.eval_do_concat_batches and (
            predicts or not args.batch_eval_metrics
        )
        self._rows = 0  # How many of this batch count.

        # Of the processes that get the same batches, only the first counts.
        rank = data._feed.schedule().rank
        self._counts = from_each_rank(args, rank).index(rank) == args.process_index

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Any]:
        rewind(self._data)
        for inputs in self._data:
            valid = self._batch.valid
            rows = int(valid.sum())
            self._rows = rows if self._counts else 0
            # A rank with no valid row still runs the model, which may wait for all ranks.
            yield _valid_rows(inputs, self._batch) if 0 < rows < len(valid) else inputs

    @contextmanager
    def in_charge(self) -> Iterator[None]:
        """Stand in for the parts of Trainer that take all batches to be full."""
        trainer = self._trainer
        replacements: list[tuple[Any, str, Any]] = [
            (self._data, "_watcher", self._watch),
            (trainer, "prediction_step", self._prediction_step),
            (trainer, "gather_function", self._gather),
            (self._accelerator, "pad_across_processes", lambda value, **options: value),
        ]
        if trainer.args.world_size > 1:  # A loss is then this rank's mean.
            replacements.append((trainer.args, "average_tokens_across_devices", False))
        with ExitStack() as stack:
            stack.callback(self._data.close)
            for owner, name, value in replacements:
                if name in vars(owner):
                    stack.callback(setattr, owner, name, getattr(owner, name))
                else:
                    stack.callback(delattr, owner, name)
                setattr(owner, name, value)
            yield

    def _watch(self, batch: Batch) -> None:
        self._batch = batch

    def _prediction_step(self, *positional: Any, **options: Any) -> tuple[Any, Any, Any]:
        loss, logits, labels = self._predict(*positional, **options)
        return None if loss is None else _Loss(loss, self._rows), logits, self._marked(labels)

    def _marked(self, labels: Any) -> Any:
        if isinstance(labels, tuple):  # One for each of the model's label_names.
            return tuple(map(self._marked, labels))
        if not isinstance(labels, list):
            return labels
        if self._joins_batches:
            raise SettingsError(
                "The labels are a list with an item for each image, and Trainer would merge those "
                "of different batches. Set eval_do_concat_batches=False."
            )
        return _RowList(labels)

    def _gather(self, value: Any) -> Any:
        """The rows that count, of all ranks in their order, which is that of the samples."""
        if isinstance(value, torch.Tensor):
            return self._gather_tensor(value if value.ndim else value[None])
        if isinstance(value, _RowList):
            own = Batch(rows=list(value[: self._rows])).cpu().rows
            rows = list(chain.from_iterable(from_each_rank(self._trainer.args, own)))
            return Batch(rows=rows).to(self._accelerator.device).rows
        if isinstance(value, list | tuple):
            return type(value)(map(self._gather, value))
        if isinstance(value, Mapping):
            return {name: self._gather(item) for name, item in value.items()}
        return value

    def _gather_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        length = len(tensor) if self._rows else 0
        if self._accelerator.num_processes == 1:
            return tensor[:length]
        gather = self._accelerator.gather
        lengths = gather(torch.tensor([length], device=tensor.device)).tolist()
        for dim in range(tensor.ndim):
            tensor = self._pad(tensor, dim=dim, pad_index=-100)
        parts = gather(tensor).chunk(len(lengths))
        return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])


def _valid_rows(inputs: Mapping[str, Any], batch: Batch) -> dict[str, Any]:
    """A model's keywords without the rows that are false in `batch.valid`."""
    masks = {}
    # Qwen-VL has a grid for each image, and a row of pixel_values for each patch.
    if "image_grid_thw" in inputs and "image_counts" in batch:
        images = batch.valid.repeat_interleave(batch.image_counts)
        patches = images.repeat_interleave(inputs["image_grid_thw"].prod(1).cpu())
        masks = {"image_grid_thw": images, "pixel_values": patches}
    return {name: _kept(name, item, masks.get(name, batch.valid)) for name, item in inputs.items()}


def _kept(name: str, value: Any, mask: torch.Tensor) -> Any:
    if isinstance(value, Mapping):
        return {key: _kept(name, item, mask) for key, item in value.items()}
    is_tensor = isinstance(value, torch.Tensor) and value.ndim > 0
    if not (is_tensor or isinstance(value, list | tuple)):
        return value  # A flag, or a number for the whole batch.
    if len(value) != len(mask):
        raise SettingsError(
            f"{name!r} has {len(value):,} entries for {len(mask):,} rows, so those of fillers and "
            "skipped samples cannot be left out of the evaluation. Give it one for each row."
        )
    if is_tensor:
        return value[mask.to(value.device)]
    return type(value)(item for item, keep in zip(value, mask.tolist(), strict=True) if keep)
