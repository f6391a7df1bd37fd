"""Wires the stages together and counts the batches that were delivered."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from time import perf_counter
from typing import Any, Literal

import numpy as np
import torch

from gpuaug.backends.base import Backend, Output, check_format
from gpuaug.backends.cpu.backend import CpuBackend
from gpuaug.backends.gpu.backend import TritonBackend
from gpuaug.cooking.cooker import Cooker
from gpuaug.cooking.loader import Cooking
from gpuaug.cooking.packer import Packer
from gpuaug.cooking.packing import Packing
from gpuaug.cooking.stores import Stores
from gpuaug.core import cache, checks, cuda, machine, skipping
from gpuaug.core.errors import Error, SettingsError
from gpuaug.core.geometry import Size
from gpuaug.core.members import Label, Members
from gpuaug.core.skipping import Skipper
from gpuaug.dataset import frameworks
from gpuaug.dataset.loader import TIMES, Loader
from gpuaug.decode.decoding import Decoding
from gpuaug.decode.jpeg.regions import Way
from gpuaug.decode.pictures import MAX_PIXELS
from gpuaug.decode.video.clip import Clip, check_clip
from gpuaug.feeds.formats.options import storage_options_of
from gpuaug.feeds.opening import as_source
from gpuaug.feeds.resampled import Resampled
from gpuaug.masks.base import Masks, Sampler
from gpuaug.order import state
from gpuaug.order.laps import BUFFER, Shuffle, Shuffling
from gpuaug.order.ranks import Ranks
from gpuaug.order.schedule import Cursor, Schedule, check_steps
from gpuaug.pipeline import device_decoding
from gpuaug.pipeline.collate import Shape, check_output, collate, field_names, shape_output
from gpuaug.pipeline.fields import FieldLoader, LabelBackend
from gpuaug.pipeline.prefetch import Pipeline
from gpuaug.pipeline.rows import RowLoader, Rows
from gpuaug.sources.base import Contents
from gpuaug.sources.limit import MAX_MEMBER_BYTES
from gpuaug.sources.storage.network import RETRIES, TIMEOUT, Network
from gpuaug.sources.storage.settings import Storage
from gpuaug.transforms.plan import Plan, Transform
from gpuaug.transforms.steps import CenterCrop, Resize

_MIB = 1 << 20
_COUNTED_WAYS = {
    "seek_decodes": (Way.CUT, Way.DEVICE),
    "ordinary_decodes": (Way.ORDINARY, Way.HOST_ONLY),
    "cache_hits": (Way.CACHED,),
    "device_decodes": (Way.DEVICE,),
}


class Dataset(Loader):
    """Whole batches, augmented and on the device. One pass is one epoch.

    docs/reference.md describes the arguments and the fields of a batch.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        transform: Transform | None = None,
        masks: Masks | None = None,
        clip: Clip | None = None,
        label: Label = "auto",
        image: str | Literal[False] | None = None,
        fields: str | Sequence[str] = (),
        cookers: Sequence[Cooker] | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        packing: Packing | None = None,
        provenance: bool = False,
        shuffle: Shuffle = True,
        shuffle_buffer: int = BUFFER,
        reshuffle: bool = True,
        resample: bool = False,
        samples_per_shard: int | None = None,
        seed: int = 0,
        drop_last: bool = False,
        steps_per_epoch: float | None = None,
        start_offset: int = 0,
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
        group: Any = None,
        output: Shape = None,
        max_pixels: int = MAX_PIXELS,
        max_member_bytes: int = MAX_MEMBER_BYTES,
        slot_bytes: int | None = None,
        seek_index: bool = True,
        decode: str = "exact",
        decode_on: str = "auto",
        decoded_cache_size: int | str = 0,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_size: int | str | None = None,
        root: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        filesystem: Any = None,
        timeout: float = TIMEOUT,
        retries: int = RETRIES,
    ) -> None:
        self.batch_size = checks.integer("batch_size", batch_size)
        self._plan = Plan([Resize(256), CenterCrop(224)] if transform is None else transform)
        clip = check_clip(clip, decode, decoded_cache_size)
        self._frames = clip.frames if clip else None
        if not (masks is None or isinstance(masks, Masks)):
            raise SettingsError(f"masks must be like gpuaug.MultiBlockMask(), not {masks!r}.")
        if masks and self._plan.sizes:
            _sampler(masks, self._plan.sizes, self._frames)
        self._masks = masks
        self._imageless = image is False
        if self._imageless and (transform or masks or clip):
            raise SettingsError("image=False gives no images, so no transform, masks or clip.")
        self._cooking = Cooking(cookers, collate, packing, provenance)
        names = field_names(masks, clip, self._imageless) + self._cooking.fields
        self._output = check_output(output, names)

        check_format(dtype, memory_format, clips=clip is not None)
        self._format = dtype, memory_format
        self._device = None if device is None else machine.parse_device(device)
        self._backend = checks.choice("backend", backend, machine.BACKENDS)
        self._decode_on = checks.choice("decode_on", decode_on, device_decoding.CHOICES)
        if self._device is not None and self._device.type != "cuda":
            backend = machine.backend(backend, self._device)
        device_decoding.check(decode_on, backend)
        self._threads = None if threads is None else checks.integer("threads", threads)
        self._prefetch = checks.integer("prefetch", prefetch)
        # ImageNet's crops average 0.25 to 0.4 MB, so such a batch takes one copy.
        usual = min(max(self.batch_size * (self._frames or 1), 32), 512) * _MIB
        self._slot_bytes = usual if slot_bytes is None else checks.integer("slot_bytes", slot_bytes)

        self._drop_last = checks.flag("drop_last", drop_last)
        self._steps = None if steps_per_epoch is None else check_steps(steps_per_epoch)
        self._offset = checks.integer("start_offset", start_offset, 0, 2**62)
        self._ranks = Ranks(rank, world_size, group)
        self._on_error = skipping.check(on_error)

        limit = checks.integer("max_member_bytes", max_member_bytes)
        seek_index = checks.flag("seek_index", seek_index) and not clip  # They are for JPEGs.
        if storage_options is None and filesystem is None:
            storage_options = storage_options_of(source, root)
        storage = Storage(root, cache_size, Network(storage_options, filesystem, timeout, retries))
        self._source = as_source(source, cache.folder(cache_dir), limit, seek_index, storage)
        self._shuffling = Shuffling(shuffle, seed, shuffle_buffer, reshuffle, resample)
        if resample:
            if checks.byte_count("decoded_cache_size", decoded_cache_size):
                raise SettingsError("resample=True cannot go with decoded_cache_size. Choose one.")
            self._source = Resampled(
                self._source, self._shuffling.seed, samples_per_shard, on_error
            )
            self._steps = self._steps or math.inf
        elif samples_per_shard is not None:
            raise SettingsError("samples_per_shard is for resample=True.")
        if shuffle in (True, False):
            natural = "window" if self._source.sharded else "global"
            self._shuffling = replace(self._shuffling, kind=natural if shuffle else False)
        self._unsized = (FieldLoader if self._imageless else RowLoader)(
            self._source,
            Members(None if image is False else image, label, fields, videos=clip is not None),
            self._plan,
            Decoding(exif, max_pixels, decode, decoded_cache_size),
            clip,
        )
        if self._cooking.fields:
            self._cooking.check(self._steps, self._offset, decoded_cache_size)
            stores = Stores(cache.folder(cache_dir), limit, storage)
            self._unsized = self._cooking.wrap(self._unsized, stores, strict=on_error == "raise")
        self._packer = self._unsized.source if isinstance(self._unsized.source, Packer) else None
        self._pipeline: Pipeline | None = None
        super().__init__(streams=self._steps is not None, resuming=self._offset > 0)

    @cached_property
    def device(self) -> torch.device:
        return machine.device(self._device)

    @cached_property
    def backend(self) -> str:
        """Which backend runs: "triton" or "torch"."""
        return machine.backend(self._backend, self.device)

    @cached_property
    def decode_on(self) -> str:
        """Where JPEGs are decoded: "host" or "device"."""
        if self._imageless or self._frames:
            return "host"
        return device_decoding.resolve(self._decode_on, self.backend, self.device)

    @property
    def threads(self) -> int:
        return self._threads or machine.threads()

    def __len__(self) -> int:
        """Batches per epoch, which is the same on every rank."""
        return len(self._schedule())

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch. Only with packing do ranks' states differ."""
        packed = self._packer.dump(self._schedule(), self._cursor) if self._packer else {}
        return super().state_dict() | packed

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        aligned = state.align(state_dict, self._identity, self._source.recognises)
        if self._packer:
            self._packer.load(aligned, self._schedule(), super().load_state_dict)
        else:
            super().load_state_dict(aligned)

    def __getstate__(self) -> dict[str, Any]:
        """A copy may live in another process, so it finds its own device."""
        live = ("device", "backend", "decode_on", "_engine", "_pace", "_adviser")
        kept = {name: value for name, value in vars(self).items() if name not in live}
        return kept | {"_pipeline": None, "_pass": None, "_stats": self.stats()}

    @cached_property
    def _contents(self) -> Contents:
        contents = self._source.scan()
        Skipper(self._on_error, "shards").judge(contents.faults, len(contents.counts))
        self._stats["damaged_shards"] = len(contents.faults)
        contents = contents._replace(counts=self._source.lap(contents.counts))
        if not sum(contents.counts):
            raise Error(f"{self._source}: there are no samples to read.")
        return contents

    @cached_property
    def _loader(self) -> RowLoader:
        if self._imageless:
            return self._unsized
        sizes = self._plan.sizes or self._unsized.first_sizes(sum(self._contents.counts))
        return replace(self._unsized, sizes=sizes)

    @cached_property
    def _mask_sampler(self) -> Sampler | None:
        return _sampler(self._masks, self._loader.sizes, self._frames) if self._masks else None

    @cached_property
    def _engine(self) -> Backend:
        if self._imageless:
            return LabelBackend(self.device)
        outputs = [
            Output(
                size,
                view.filter,
                view.gain,
                view.bias,
                *self._format,
                self.device,
                view.slots(size),
                self._frames,
            )
            for size, view in zip(self._loader.sizes, self._plan.views, strict=True)
        ]
        decodes_jpegs = self.decode_on == "device"
        if self.backend == "torch":
            return CpuBackend(outputs)
        # One slot more than is being filled, so that the one to be reused was sent a step ago.
        return TritonBackend(outputs, self._prefetch + 1, self._slot_bytes, decodes_jpegs)

    @cached_property
    def _pace(self) -> cuda.Pace:
        return cuda.Pace(self.device)

    @cached_property
    def _adviser(self) -> device_decoding.Adviser | None:
        undecided = self._decode_on == "auto" and self.device.type == "cuda"
        would_gain = self.backend == "triton" and not self._unsized.decoding.scaled
        return device_decoding.Adviser() if undecided and would_gain else None

    @cached_property
    def _cursor(self) -> Cursor:
        return self._schedule().after(self._offset) if self._offset else Cursor()

    @cached_property
    def _identity(self) -> dict[str, Any]:
        counts, digest, _ = self._contents
        settings = self._shuffling, self._drop_last, self._steps, self._packer is not None
        return state.identity(sum(counts), digest, *settings)

    def _schedule(self) -> Schedule:
        # The ranks are looked up each time: len() may come before the process group exists.
        shape = self.batch_size, *self._ranks.resolve(), self._drop_last, self._steps
        ordering = self._source.order, self._source.runs_on
        return Schedule(self._contents.counts, self._shuffling, *shape, *ordering)

    @property
    def _endless(self) -> bool:
        return self._steps == math.inf

    def _adopt(self, loaded: Cursor) -> Cursor:
        schedule = self._schedule()
        usual = None, self.batch_size * schedule.world_size
        if not self._steps and loaded.position and loaded.layout not in usual:
            frameworks.note_new_batch_size()
        return schedule.settle(loaded)

    def _start_of(self, epoch: int) -> Cursor:
        if self._packer and not self._endless:
            return self._packer.rename(self._cursor, epoch)
        if self._steps:
            return self._schedule().jump(self._cursor, epoch)
        return self._cursor.start(epoch, self._source.runs_on)

    def _stop(self) -> None:
        # A pipeline that the garbage collector stops from one of its threads cannot be joined yet.
        if self._pipeline and self._pipeline.stop():
            self._pipeline = None

    def _next(self) -> tuple[Any, Cursor]:
        began, seed = perf_counter(), self._shuffling.seed
        if self._pipeline is None:
            self._skipper = Skipper(self._on_error, "samples")
            schedule, at, packer = self._schedule(), self._cursor, self._packer
            self._pipeline = Pipeline(
                packer.steps(schedule, at, self.threads) if packer else schedule.steps(at),
                self._loader,
                self._engine,
                seed=seed,
                fill=self._on_error != "raise",
                threads=self.threads,
                prefetch=self._prefetch,
                window=self._shuffling.buffer // self._ranks.resolve()[1],
            )
            self._pipeline.start()
        job = self._pipeline.take()
        (at, after, share, order), rows, waited = job.step, job.rows, perf_counter() - began
        numbers, errors = self._packer.deliver(job) if self._packer else (job.numbers, [])
        errors += [rows.errors.pop(row) for row in sorted(rows.errors)]  # They hold the job.
        if isinstance(self._source, Resampled):
            self._stats["damaged_shards"] = self._source.judge(numbers)
        self._skipper.judge(errors, len(numbers))

        batch = collate(rows, *job.canvas.finish(), self._loader.members.names, self._plan.listed)
        batch.update(self._cooking.collate(rows), epoch=at.epoch, step=at.step)
        if sampler := self._mask_sampler:
            where = self.device, self.backend
            batch.update(sampler.draw(seed, order.epoch, at.position, share.span, *where))
        result = shape_output(batch, self._output)
        self._pace.step()
        self._count(rows, len(errors), waited)
        if self._adviser:
            self._adviser.note(rows, waited)
        return result, after

    def _count(self, rows: Rows, skipped: int, waited: float) -> None:
        taken = np.bincount(rows.ways, minlength=len(Way)).tolist()
        amounts = {
            "batches": 1,
            "samples": int(rows.valid.sum()),
            "skipped": skipped,
            **{name: sum(taken[way] for way in ways) for name, ways in _COUNTED_WAYS.items()},
            **dict(zip(TIMES, [*rows.total_seconds(), waited], strict=True)),
        }
        for name, amount in amounts.items():
            self._stats[name] += amount


def _sampler(masks: Masks, sizes: Sequence[Size], frames: int | None) -> Sampler:
    """Masks are for the first view, and for those after it that have its size."""
    shape = (frames, *sizes[0]) if frames else sizes[0]
    return masks.sampler(shape, len(list(takewhile(sizes[0].__eq__, sizes))))
