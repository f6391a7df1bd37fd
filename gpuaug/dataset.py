"""Wires the stages together and counts the batches that were delivered."""

import os
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from gpuaug import cache, checks, machine, philox, skipping, state
from gpuaug.backends import Backend, CpuBackend, Output, TritonBackend, check_format
from gpuaug.collate import Shape, check_output, collate, shape_output
from gpuaug.decode import MAX_PIXELS
from gpuaug.errors import Error, SettingsError
from gpuaug.masks import BlockSampler, MultiBlockMask
from gpuaug.members import Label, Members
from gpuaug.order import check_shuffle
from gpuaug.pipeline import Pipeline
from gpuaug.rows import Row, RowLoader
from gpuaug.schedule import Cursor, Schedule
from gpuaug.skipping import Skipper
from gpuaug.sources import MAX_MEMBER_BYTES, Contents, as_source
from gpuaug.transforms import CenterCrop, Plan, Resize, Step

_COUNTS = ("batches", "samples", "skipped", "seek_decodes")
_TIMES = ("read_seconds", "decode_seconds", "copy_seconds", "wait_seconds")
_MIB = 1 << 20


class Dataset(IterableDataset[Any]):
    """Whole batches, augmented and on the device. One pass is one epoch.

    docs/reference.md describes the arguments and the fields of a batch.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        transform: Step | Sequence[Step] | None = None,
        masks: MultiBlockMask | None = None,
        label: Label = "auto",
        image: str | None = None,
        fields: str | Sequence[str] = (),
        shuffle: bool | str = True,
        seed: int = 0,
        drop_last: bool = False,
        device: str | int | torch.device | None = None,
        dtype: torch.dtype = torch.float32,
        memory_format: torch.memory_format = torch.contiguous_format,
        backend: str = "auto",
        threads: int | None = None,
        prefetch: int = 2,
        on_error: skipping.OnError = "raise",
        exif: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        output: Shape = None,
        max_pixels: int = MAX_PIXELS,
        max_member_bytes: int = MAX_MEMBER_BYTES,
        slot_bytes: int | None = None,
        seek_index: bool = True,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.batch_size = checks.integer("batch_size", batch_size)
        self._plan = Plan([Resize(256), CenterCrop(224)] if transform is None else transform)
        if not (masks is None or isinstance(masks, MultiBlockMask)):
            raise SettingsError(f"masks must be like gpuaug.MultiBlockMask(), not {masks!r}.")
        if masks and self._plan.size:
            BlockSampler(masks, self._plan.size)
        self._masks = masks
        self._output = check_output(output, masks.fields if masks else ())

        check_format(dtype, memory_format)
        self._format = dtype, memory_format
        self._device = None if device is None else machine.parse_device(device)
        self._backend = checks.choice("backend", backend, machine.BACKENDS)
        if self._device is not None and self._device.type != "cuda":
            machine.backend(backend, self._device)
        self._threads = None if threads is None else checks.integer("threads", threads)
        self._prefetch = checks.integer("prefetch", prefetch)
        # ImageNet's crops average 0.25 to 0.4 MB, so such a batch takes one copy.
        usual = min(max(self.batch_size, 32), 512) * _MIB
        self._slot_bytes = usual if slot_bytes is None else checks.integer("slot_bytes", slot_bytes)

        self._seed, self._drop_last = checks.seed(seed), checks.flag("drop_last", drop_last)
        self._on_error = skipping.check(on_error)
        if world_size is not None:
            checks.integer("world_size", world_size)
        if rank is not None:
            checks.integer("rank", rank, 0, world_size and world_size - 1)
        self._given_ranks = rank, world_size

        limit = checks.integer("max_member_bytes", max_member_bytes)
        self._source = as_source(
            source, cache.folder(cache_dir), limit, checks.flag("seek_index", seek_index)
        )
        self._shuffle = check_shuffle(shuffle, self._source.sharded)
        self._unsized = RowLoader(
            self._source,
            Members(image, label, fields),
            self._plan,
            checks.flag("exif", exif),
            checks.integer("max_pixels", max_pixels),
        )

        self._cursor = Cursor()
        self._resuming = False
        self._pipeline: Pipeline | None = None
        self._pass: object | None = None  # The ticket of the one iterator that may go on.
        self._stats: dict[str, float] = dict.fromkeys((*_COUNTS, "damaged_shards", *_TIMES), 0)

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._cursor.epoch

    @cached_property
    def device(self) -> torch.device:
        return machine.device(self._device)

    @cached_property
    def backend(self) -> str:
        """Which backend runs: "triton" or "torch"."""
        return machine.backend(self._backend, self.device)

    @property
    def threads(self) -> int:
        return self._threads or machine.threads()

    @property
    def sampler(self) -> Any:
        """For training loops that call `loader.sampler.set_epoch`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def __len__(self) -> int:
        """Batches per epoch, which is the same on every rank."""
        return len(self._schedule())

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            raise SettingsError(
                "DataLoader workers would each repeat every batch, and gpuaug has threads of its "
                "own. Iterate over the Dataset itself, or pass batch_size=None and num_workers=0."
            )
        self.close()
        if not self._resuming:
            self._cursor = Cursor(self.epoch)
        self._pass = object()
        return _Pass(self)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. For the current one, do nothing."""
        if checks.integer("epoch", epoch, 0, philox.MAX_EPOCH) != self.epoch:
            self._stop()
            self._cursor, self._resuming = Cursor(int(epoch)), False

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch. It is JSON-safe and the same on every rank."""
        return state.dump(self._cursor, self._identity())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        cursor = state.parse(state_dict, self._identity())
        self._stop()
        self._cursor, self._resuming = cursor, True

    def stats(self) -> dict[str, float]:
        """Totals over the batches delivered so far. The threads' seconds are added together."""
        return dict(self._stats)

    def close(self) -> None:
        """End the current iterator and its threads. A new iterator may follow."""
        self._pass = None
        self._stop()

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy may live in another process, so it finds its own device."""
        live = ("device", "backend", "_engine")
        kept = {name: value for name, value in vars(self).items() if name not in live}
        return kept | {"_pipeline": None, "_pass": None, "_stats": self.stats()}

    @cached_property
    def _contents(self) -> Contents:
        contents = self._source.scan()
        Skipper(self._on_error, "shards").judge(contents.faults, len(contents.counts))
        self._stats["damaged_shards"] = len(contents.faults)
        if not sum(contents.counts):
            raise Error(f"{self._source}: there are no samples to read.")
        return contents

    @cached_property
    def _loader(self) -> RowLoader:
        size = self._plan.size or self._unsized.first_size(sum(self._contents.counts))
        return replace(self._unsized, size=size)

    @cached_property
    def _mask_sampler(self) -> BlockSampler | None:
        return BlockSampler(self._masks, self._loader.size) if self._masks else None

    @cached_property
    def _engine(self) -> Backend:
        plan = self._plan
        output = Output(
            self._loader.size, plan.filter, plan.gain, plan.bias, *self._format, self.device
        )
        if self.backend == "torch":
            return CpuBackend(output)
        # One slot more than is being filled, so that the one to be reused was sent a step ago.
        return TritonBackend(output, self._prefetch + 1, self._slot_bytes)

    def _identity(self) -> dict[str, Any]:
        counts, digest, _ = self._contents
        return {
            "samples": sum(counts),
            "digest": digest,
            "shuffle": self._shuffle,
            "seed": self._seed,
        }

    def _schedule(self) -> Schedule:
        # The ranks are looked up each time: len() may come before the process group exists.
        ranks = machine.ranks(*self._given_ranks)
        counts = self._contents.counts
        return Schedule(counts, self._shuffle, self._seed, self.batch_size, self._drop_last, *ranks)

    def _stop(self) -> None:
        if self._pipeline:
            self._pipeline.stop()
            self._pipeline = None

    def _next(self) -> tuple[Any, bool]:
        """The batch at the cursor, and whether it ends the pass."""
        began = perf_counter()
        if self._pipeline is None:
            steps = self._schedule().steps(self._cursor)
            self._skipper = Skipper(self._on_error, "samples")
            self._pipeline = Pipeline(
                steps,
                self._loader,
                self._engine,
                seed=self._seed,
                fill=self._on_error != "raise",
                threads=self.threads,
                prefetch=self._prefetch,
            )
            self._pipeline.start()
        job, rows = self._pipeline.take()
        step, waited = job.step, perf_counter() - began
        self._skipper.judge([row.error for row in rows if row.error], len(step.share.positions))

        batch = collate(rows, *job.canvas.finish(), self._loader.members.names)
        if sampler := self._mask_sampler:
            blocks = sampler.blocks(self._seed, step.epoch, step.start, step.share.span)
            batch.update(sampler.fields(blocks, self.device, self.backend))
        result = shape_output(batch, self._output)
        self._count(rows, waited)
        self._cursor, self._resuming = step.after, False
        return result, step.after.epoch != step.epoch

    def _count(self, rows: list[Row], waited: float) -> None:
        flags = ((row.valid, row.error is not None, row.was_cut) for row in rows)
        counts = 1, *map(sum, zip(*flags, strict=True))
        times = *map(sum, zip(*(row.seconds for row in rows), strict=True)), waited
        for name, amount in zip(_COUNTS + _TIMES, counts + times, strict=True):
            self._stats[name] += amount


class _Pass(Iterator[Any]):
    """One iterator. It starts no thread before its first batch and leaves none after its last.

    After an exception, the next call tries the same batch again.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._ticket, self._finished = dataset, dataset._pass, False

    def __next__(self) -> Any:
        dataset = self._dataset
        if self._finished or dataset._pass is None:
            raise StopIteration
        if dataset._pass is not self._ticket:
            raise Error("A newer iterator has closed this one. Make one Dataset for each loop.")
        try:
            batch, self._finished = dataset._next()
        except BaseException as error:
            dataset._stop()
            if isinstance(error, Error):  # Its frames hold it, and so a batch, in a cycle.
                traceback.clear_frames(error.__traceback__)
            raise
        if self._finished:
            dataset._stop()
        return batch

    def __del__(self) -> None:
        if self._dataset._pass is self._ticket and self._dataset._pipeline:
            self._dataset._pipeline.stop()
