"""The Dataset: its options, and the delivery of the batches that its wiring makes."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from time import perf_counter
from typing import Any, Literal

import torch

from gpuaug.cooking.cooker import Cooker, Packing
from gpuaug.core.errors import DeviceDecodingError, OnError, SettingsError
from gpuaug.core.system import cuda
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.layouts import Layout
from gpuaug.dataset import frameworks, under_lightning
from gpuaug.dataset.loader import Loader
from gpuaug.dataset.lookalike import advising_on_keywords
from gpuaug.dataset.settings import OutputForm, Settings, ranks_share_laps
from gpuaug.dataset.wiring import Wiring
from gpuaug.decode.base import MAX_PIXELS
from gpuaug.decode.video.clip import Clip
from gpuaug.feeds.base import Feed
from gpuaug.masks.base import Masks
from gpuaug.order.base import BUFFER, Shuffle
from gpuaug.order.ranks import EarlyExits
from gpuaug.order.schedule import Cursor
from gpuaug.pipeline.prefetch import Pipeline
from gpuaug.samples.label_reader import Label
from gpuaug.sources.limit import MAX_MEMBER_BYTES
from gpuaug.sources.storage.network import RETRIES, TIMEOUT
from gpuaug.targets.base import Target
from gpuaug.transforms.plan import Transform


class Dataset(Loader):
    """Yields whole batches, augmented and on the device. It takes the place of a DataLoader too.

        steps = [gpuaug.RandomResizedCrop(224), gpuaug.Normalize()]
        shards = "train-{000..099}.tar"
        data = gpuaug.Dataset(shards, 256, transform=steps, output=("images", "labels"))
        for images, labels in data:  # One pass is one epoch.
            loss = criterion(model(images), labels)

    A batch is a pure function of the data, the options, the epoch and the step, so `state_dict()`
    is a few integers and resuming is exact. docs/reference/dataset.md links each option to its
    page in the manual.

    Args:
        source: Tar shards (a path, URL, pattern, folder or list of those), an ImageFolder, Files,
            Lmdb, InMemory or Blend, a map-style torch dataset, or a Subset, Weighted, Repeated or
            Bucketed.
        batch_size: Rows in a batch, on each rank.

    What a batch holds:
        transform: A list of steps, Views, a torchvision Compose, or an image processor of Hugging
            Face's. The default is Resize(256) with CenterCrop(224).
        layout: How images of different sizes make a batch: "list", Padded() or Patches().
        masks: A mask sampler, such as MultiBlockMask().
        targets: Members that are a LabelMap, Boxes, Paired or Values, as {"seg.png": LabelMap()}.
        mix: A Mix, or timm's or torchvision's object for MixUp and CutMix.
        clip: A Clip, to load videos.
        label: "auto", "optional", a member's or column's name, "json:FIELD", None, or a function
            of the record.
        image: The member with the image, such as "jpg;png", or False for none. With Patches,
            a list or a pattern such as "*.jpg" names a sample's several images.
        fields: Other members to deliver, such as ("txt", "json").
        encoding: Of text and JSON, such as "gbk". By default UTF-8.
        dtype, memory_format: Of the images.
        output: Field names to get tuples, such as ("images", "labels"), or a function of the batch.
            "model" gives a dict of a Hugging Face model's keywords. By default it yields a Batch,
            which is a dict of all fields.

    Order and epochs:
        shuffle: True, False, "global", "window", or a function of the epoch and the length.
        seed: Keys the order and every augmentation. By default it is torch's, on rank 0.
        shuffle_buffer, reshuffle: The window's samples, and whether each epoch has a new order.
        resample, samples_per_shard: Draw shards with replacement, endlessly.
        drop_last: Drop an epoch's short last batch.
        filler: "repeat" gives filler rows their real label, and "ignore" the label -100.
        steps_per_epoch: A number or math.inf, to read one unbroken stream of full batches.
        start_offset: Samples to pass over. With it, the seed is 0 unless given.
        rank, world_size, group: The data-parallel ranks. They are found if left out.

    Where the work is done:
        device: By default this rank's GPU, or else the CPU.
        backend: "auto", "triton" or "cpu".
        decode_on: Where JPEGs are decoded: "host", "device", or "auto" to move to the GPU if the
            loop waits for the host.
        threads, prefetch, slot_bytes: Decode threads, batches in the making, and the size of a
            pinned buffer.

    Decoding:
        exif: Whether to turn photos upright. By default they are turned, and a turned photo with
            boxes or an untagged map is a bad sample, since those may lie on it either way.
        decode: "exact", or "scaled" to decode large JPEGs at a reduced size.
        seek_index: Keep indexes that let a crop be decoded without the rest of its JPEG.
        decoded_cache_size: Memory for decoded photos, such as "20 GB".

    Bad input:
        on_error: "raise", "skip", or a function of the error that says whether to skip.
        max_pixels, max_member_bytes: Larger images and members are refused.

    Storage:
        root: A folder or URL for relative shard names.
        cache_dir, cache_size: Where indexes and copies of shards are kept, and the copies' size.
        storage_options, filesystem: For fsspec and S3.
        timeout, retries: Seconds without a byte, and further attempts.

    Your own functions:
        cookers, collate, packing, provenance: See Cooker and Packing.
    """

    @advising_on_keywords
    def __init__(
        self,
        source: Any,
        batch_size: int,
        *,
        transform: Transform | None = None,
        layout: Layout = None,
        masks: Masks | None = None,
        targets: Mapping[str, Target] | None = None,
        mix: Any = None,
        clip: Clip | None = None,
        label: Label = "auto",
        image: str | Sequence[str] | Literal[False] | None = None,
        fields: str | Sequence[str] = (),
        encoding: str | None = None,
        cookers: Sequence[Cooker] | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        packing: Packing | None = None,
        provenance: bool = False,
        shuffle: Shuffle = True,
        shuffle_buffer: int = BUFFER,
        reshuffle: bool = True,
        resample: bool = False,
        samples_per_shard: int | None = None,
        seed: int | None = None,
        drop_last: bool = False,
        filler: str = "repeat",
        steps_per_epoch: float | None = None,
        start_offset: int | None = None,
        device: str | int | torch.device | None = None,
        dtype: torch.dtype = torch.float32,
        memory_format: torch.memory_format = torch.contiguous_format,
        backend: str = "auto",
        threads: int | None = None,
        prefetch: int = 2,
        on_error: OnError = "raise",
        exif: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        output: OutputForm = None,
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
        given = {name: value for name, value in locals().items() if name in self._setting_names}
        wiring = Wiring.of(Settings.of(given), source)
        batching = wiring.feed.batching
        super().__init__(wiring, batching.steps_per_epoch, resuming=batching.start_offset > 0)
        if ranks_share_laps(wiring.settings.shuffling) and not self._streams and world_size != 1:
            self._early_exits = EarlyExits()
        self._fix_settings(given)

    _setting_names = frozenset(inspect.signature(__init__).parameters) - {"self"}
    _pipeline: Pipeline | None = None
    _watcher: Callable[[Batch], None] | None = None  # It sees each batch before `output` does.

    def __repr__(self) -> str:
        settings = self._wiring.settings
        shown = {
            "batch_size": self.batch_size,
            "transform": self._own_steps(),
            "layout": settings.rendering.layout,
            "masks": settings.masks,
            "targets": settings.targets or None,
            "mix": settings.mix,
            "clip": settings.decoding.clip,
            "shuffle": settings.shuffling.kind,
            "seed": settings.seed.value if settings.seed.is_given else None,
            "steps_per_epoch": self._feed.batching.steps_per_epoch,
        }
        options = [f"{name}={value!r}" for name, value in shown.items() if value is not None]
        return f"{type(self).__name__}({str(self._wiring.samples.source)!r}, {', '.join(options)})"

    @property
    def decode_on(self) -> str:
        """Where JPEGs are decoded now: "host" or "device"."""
        return "device" if self._wiring.decode_choice.jpegs_on_device else "host"

    @property
    def threads(self) -> int:
        """How many threads read and decode."""
        return self._wiring.settings.placement.threads

    def __iter__(self) -> Iterator[Any]:
        """One epoch, or the rest of it after `load_state_dict`."""
        batches = super().__iter__()
        if self._begins_run:
            seed = self._wiring.settings.seed
            seed.look_again()
            seed.check_ranks_agree()  # Ranks may build a Dataset before their group has started.
        return batches

    def __len__(self) -> int:
        """Batches per epoch, which is the same on every rank."""
        frameworks.check_trainer()
        return len(self._feed.schedule())

    def stats(self) -> dict[str, float]:
        """Totals over the batches delivered so far. The threads' seconds are added together."""
        return super().stats() | {"damaged_shards": self._feed.damaged_shards}

    def __getstate__(self) -> dict[str, Any]:
        kept = super().__getstate__()
        return {name: value for name, value in kept.items() if name not in ("_pipeline", "_pace")}

    @property
    def _feed(self) -> Feed:
        return self._wiring.feed

    @cached_property
    def _cursor(self) -> Cursor:
        offset = self._feed.batching.start_offset
        return self._feed.schedule().after(offset) if offset else Cursor()

    @cached_property
    def _pace(self) -> cuda.Pace:
        return cuda.Pace(self.device)

    @property
    def _begins_run(self) -> bool:
        """Whether the seed may still change: no batch is out, or one that was only looked at."""
        delivered = self._stats["batches"]
        at = self._cursor
        return not delivered or (not at.position and (delivered == 1 or not at.epoch))

    def _all_samples(self) -> int:
        return self._feed.schedule().samples

    def _own_samples(self) -> int:
        schedule = self._feed.schedule()
        if schedule.steps_per_epoch:
            return len(schedule) * schedule.batch_size
        return -(-schedule.samples // schedule.world_size)

    def _class_names(self) -> list[str] | None:
        try:
            return self._wiring.samples.source.classes
        except SettingsError:  # Names that clash, which the constructor let pass for other labels.
            return None

    def _save(self, cursor: Cursor) -> dict[str, Any]:
        return self._feed.save(cursor)

    def _restore(self, saved: Mapping[str, Any]) -> Cursor:
        cursor = self._feed.restore(saved)
        schedule = self._feed.schedule()
        under_lightning.check_batch_size(cursor, schedule)
        return schedule.settle(cursor)

    def _start_of(self, epoch: int) -> Cursor:
        return self._feed.start_of(epoch, self._cursor)

    def _stop(self) -> None:
        # A pipeline that the garbage collector stops from one of its threads cannot be joined yet.
        if self._pipeline and self._pipeline.close():
            self._pipeline = None

    def _next(self) -> tuple[Any, Cursor]:
        try:
            return self._deliver()
        except (DeviceDecodingError, torch.OutOfMemoryError) as failure:
            if not self._wiring.decode_choice.gives_up_device(failure):
                raise
        self._stop()  # Only now, when the failure's traceback holds no memory any more.
        return self._deliver()

    def _deliver(self) -> tuple[Any, Cursor]:
        began = perf_counter()
        if self._pipeline is None:
            self._pipeline = self._wiring.pipeline(self._cursor)
            self._pipeline.start()
        ready = self._pipeline.take()
        ready.rows.waited = perf_counter() - began
        batch = self._wiring.batch(ready)
        if self._watcher:
            self._watcher(batch)
        result = self._wiring.settings.shape_output(batch)
        self._pace.step()  # Waits if the host is many batches ahead of the GPU.
        self._count(ready.rows.stats() | {"skipped": ready.skipped})
        return result, ready.assignment.global_batch.after
