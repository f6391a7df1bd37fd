"""The Dataset: it sorts its options into settings, builds the parts, and delivers batches."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from time import perf_counter
from typing import Any, Literal

import torch

from gpuaug.cooking.cooker import Cooker
from gpuaug.cooking.joining import check_members, with_cooking
from gpuaug.cooking.settings import Cooking, Packing
from gpuaug.core import checks, skipping
from gpuaug.core.errors import DeviceDecodingError, SettingsError
from gpuaug.core.system import cache, cuda
from gpuaug.core.values.batch_step import AddFields, BatchContext, BatchStep
from gpuaug.dataset import under_lightning
from gpuaug.dataset.fixed import FixedSettings
from gpuaug.dataset.loader import Loader
from gpuaug.dataset.lookalike import advising_on_keywords
from gpuaug.dataset.output import OutputForm, check_output, field_names, shape_output
from gpuaug.decode.decoding import Decoding
from gpuaug.decode.size_limit import MAX_PIXELS
from gpuaug.decode.video.clip import Clip, check_clip
from gpuaug.feeds.formats.options import storage_options_of
from gpuaug.feeds.opening import feed_of
from gpuaug.feeds.plain import Ordering
from gpuaug.feeds.sorting import Sorting
from gpuaug.masks.base import Masks
from gpuaug.mixing.twins import as_mix
from gpuaug.order.early_exits import EarlyExits
from gpuaug.order.ranks import Ranks
from gpuaug.order.schedule import Batching, Cursor
from gpuaug.order.seed import Seed
from gpuaug.order.shuffling import BUFFER, Shuffle, Shuffling
from gpuaug.pipeline import stats
from gpuaug.pipeline.fields import FieldStage
from gpuaug.pipeline.images import ImageStage
from gpuaug.pipeline.job import FILLERS
from gpuaug.pipeline.placement import Placement
from gpuaug.pipeline.prefetch import Pipeline
from gpuaug.pipeline.rendering import Rendering
from gpuaug.pipeline.rows import RecordStage, RowStage
from gpuaug.pipeline.targets import Targets, check_company, check_targets
from gpuaug.samples.member_decoder import MemberDecoder
from gpuaug.samples.members import Label, Members
from gpuaug.sources.items import LABEL_NAMES
from gpuaug.sources.limit import MAX_MEMBER_BYTES
from gpuaug.sources.settings import Reading
from gpuaug.sources.storage.network import RETRIES, TIMEOUT, Network
from gpuaug.sources.storage.settings import Storage
from gpuaug.targets.base import Target
from gpuaug.transforms.geometric.center_crop import CenterCrop
from gpuaug.transforms.geometric.resize import Resize
from gpuaug.transforms.plan import Plan, Transform


class Dataset(FixedSettings, Loader):
    """Yields whole batches, augmented and on the device. It takes the place of a DataLoader too.

        steps = [gpuaug.RandomResizedCrop(224), gpuaug.Normalize()]
        data = gpuaug.Dataset("train-{000..099}.tar", 256, transform=steps)
        for batch in data:  # One pass is one epoch.
            loss = criterion(model(batch.images), batch.labels)

    A batch is a pure function of the data, the options, the epoch and the step, so `state_dict()`
    is a few integers and resuming is exact. docs/reference.md has each option in full.

    Args:
        source: Tar shards (a path, URL, pattern, folder or list of those), an ImageFolder, Files,
            Lmdb, InMemory or Blend, a map-style torch dataset, or a Subset, Weighted or Repeated.
        batch_size: Rows in a batch, on each rank.

    What a batch holds:
        transform: A list of steps, Views, or a torchvision Compose. The default is Resize(256)
            with CenterCrop(224).
        masks: A mask sampler, such as MultiBlockMask().
        targets: Members that are a LabelMap, Boxes or Values, as {"seg.png": LabelMap()}.
        mix: A Mix, or timm's or torchvision's object for MixUp and CutMix.
        clip: A Clip, to load videos.
        label: "auto", "optional", a member's or column's name, "json:FIELD", None, or a function
            of the record.
        image: The member with the image, such as "jpg;png", or False for none.
        fields: Other members to deliver, such as ("txt", "json").
        encoding: Of text and JSON, such as "gbk". By default UTF-8.
        dtype, memory_format: Of the images.
        output: Field names to get tuples, such as ("images", "labels"), or a function of the batch.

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
        masks: Masks | None = None,
        targets: Mapping[str, Target] | None = None,
        mix: Any = None,
        clip: Clip | None = None,
        label: Label = "auto",
        image: str | Literal[False] | None = None,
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
        on_error: skipping.OnError = "raise",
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
        has_images = image is not False
        if not has_images and (transform or masks or clip):
            raise SettingsError("image=False gives no images, so no transform, masks or clip.")
        if not (masks is None or isinstance(masks, Masks)):
            raise SettingsError(f"masks must be like gpuaug.MultiBlockMask(), not {masks!r}.")
        mix = as_mix(mix)
        if mix and (not has_images or label is None):
            raise SettingsError("mix blends images and labels, so not image=False or label=None.")
        self._filler = checks.choice("filler", filler, FILLERS)
        clip = check_clip(clip, decode, decoded_cache_size)
        self._on_error = skipping.check(on_error)
        self._batch_steps: list[BatchStep] = [step for step in (masks, mix) if step]

        batching = Batching(
            batch_size=batch_size,
            drop_last=drop_last,
            steps_per_epoch=steps_per_epoch,
            start_offset=0 if start_offset is None else start_offset,
            ranks=Ranks(rank, world_size, group),
        )
        shuffling = Shuffling(
            kind=shuffle,
            buffer=shuffle_buffer,
            reshuffle=reshuffle,
            resample=resample,
            samples_per_shard=samples_per_shard,
        )
        if seed is None and start_offset is not None:  # No state tells the earlier run's seed.
            seed = 0
        kind = f"{batching.batch_size} {'shuffled' if shuffling.kind else 'in order'}"
        shares_laps = bool(shuffling.kind) and not shuffling.resample
        self._seed = Seed(seed, batching.ranks, kind, splits=shares_laps)
        self._seed.check_ranks_agree()
        self._dtype = dtype
        plan = _plan_of(transform, dtype)
        decoder = MemberDecoder(encoding)
        targets = check_targets(targets)
        members = Members(
            None if image is False else image,
            label,
            fields,
            videos=bool(clip),
            decoder=decoder,
            targets=list(targets),
        )
        decoding = Decoding(
            exif=exif,
            max_pixels=max_pixels,
            decode=decode,
            decoded_cache_size=decoded_cache_size,
            clip=clip,
        )
        own_targets = Targets(targets, decoding)
        check_company(targets, plan if has_images else None, mixes=bool(mix))
        rendering = Rendering(
            dtype=dtype,
            memory_format=memory_format,
            frames=clip.frames if clip else None,
            batch_size=batching.batch_size,
            asked_slot_bytes=slot_bytes,
        )
        self._placement = Placement(
            asked_device=device,
            asked_backend=backend,
            asked_decode_on=decode_on,
            asked_threads=threads,
            prefetch=prefetch,
            has_photos=has_images and not clip,
        )
        cooking = Cooking(cookers=cookers, collate=collate, packing=packing, provenance=provenance)
        _check_decoded_cache(decoded_cache_size, shuffling, cooking)
        self._field_names = partial(
            field_names, self._batch_steps, clips=bool(clip), targets=bool(targets)
        )
        self._cooked_fields = cooking.fields
        self._output = output
        self._check_output(plan if has_images else None)
        if storage_options is None and filesystem is None:
            storage_options = storage_options_of(source, root)
        network = Network(storage_options, filesystem, timeout, retries)
        reading = Reading(
            cache_dir=cache.folder(cache_dir),
            max_member_bytes=max_member_bytes,
            seek_index=checks.flag("seek_index", seek_index) and not clip,  # They are for JPEGs.
            videos=bool(clip),
            decoder=decoder,
            keeps_images=checks.byte_count("decoded_cache_size", decoded_cache_size) > 0,
            storage=Storage(root, cache_size, network),
        )

        ordering = Ordering(shuffling, self._seed, Sorting(reading, label))
        feed = feed_of(source, reading, ordering, batching, on_error)
        if label in ("auto", "optional", "cls", *LABEL_NAMES):
            _ = feed.source.classes  # It raises if one number would stand for two names.
        check_members(members, feed, cooking, guesses=image is None or label == "auto")
        stage: RecordStage[Any]
        if has_images:
            stage = ImageStage(
                feed.source,
                members,
                own_targets,
                plan=plan,
                decoding=decoding,
                rendering=rendering,
                placement=self._placement,
            )
        else:
            stage = FieldStage(feed.source, members, own_targets, self._placement)
        self._feed, self._stage = with_cooking(feed, stage, cooking, reading, on_error)
        self._check_batch_steps(self._stage)
        self._next_stage = self._stage  # For the next iterator.
        self._given_mix: Any = given["mix"]
        self._keeps_decoded = reading.keeps_images
        self._member_decoder = decoder
        decoder.converter = plan.converter
        self._plan = plan if has_images else None
        self._pipeline: Pipeline | None = None

        self.batch_size = batching.batch_size
        self._shown = {
            "masks": masks,
            "targets": targets or None,
            "mix": mix,
            "clip": clip,
            "shuffle": shuffling.kind,
            "seed": seed,
            "steps_per_epoch": feed.batching.steps_per_epoch,
        }
        self._source = feed.source
        streams = feed.batching.steps_per_epoch is not None
        super().__init__(streams=streams, resuming=batching.start_offset > 0)
        if shares_laps and not streams and world_size != 1:
            self._early_exits = EarlyExits()
        self._fix_settings(given)

    _transform: Transform | None
    _setting_names = frozenset(inspect.signature(__init__).parameters) - {"self"}

    def __repr__(self) -> str:
        shown = {"transform": self._steps} | self._shown
        options = [f"{name}={value!r}" for name, value in shown.items() if value is not None]
        arguments = [repr(str(self._source)), f"batch_size={self.batch_size}", *options]
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    def device(self) -> torch.device:
        """Where the batches lie."""
        return self._placement.device

    @property
    def backend(self) -> str:
        """Which backend runs: "triton" or "cpu"."""
        return self._placement.backend

    @property
    def decode_on(self) -> str:
        """Where JPEGs are decoded now: "host" or "device"."""
        fused = not (self._plan and self._plan.has_host_parts)
        return "device" if self._placement.decode_choice.on_device and fused else "host"

    @property
    def threads(self) -> int:
        """How many threads read and decode."""
        return self._placement.threads

    @property
    def transform(self) -> Transform | None:
        """As it was given. Change it or assign another, and the next iterator follows."""
        return self._transform

    @transform.setter
    def transform(self, transform: Transform | None) -> None:
        if self._given is None:  # A subclass's constructor has yet to call this one.
            self._transform = transform
        else:
            self._replace_transform(transform)

    def _replace_transform(self, transform: Transform | None) -> None:
        if self._plan or transform:
            self._take_plan(_plan_of(transform, self._dtype))
        self._transform = transform

    def _take_plan(self, plan: Plan) -> None:
        stage = self._stage.with_plan(plan)
        self._check_batch_steps(stage)
        self._check_output(plan)
        self._next_stage = stage
        self._plan = plan

    def _follow_changes(self) -> bool:
        """Take up changes that were made in place, to the transform or another library's `mix`.

        Returns whether there were any.
        """
        changed = False
        if plan := self._plan:
            now = _plan_of(self._transform, self._dtype, warns=False)
            # A function's changes cannot be seen, so a size that it decides is found anew.
            may_resize = not (plan.sizes or plan.is_traceable or self._keeps_decoded)
            if may_resize or now.description != plan.description:
                self._take_plan(now)
                changed = True
        if (mix := as_mix(self._given_mix)) and mix != self._batch_steps[-1]:
            self._batch_steps[-1] = mix
            vars(self).pop("_field_adders", None)
            changed = True
        return changed

    def __iter__(self) -> Iterator[Any]:
        """One epoch, or the rest of it after `load_state_dict`."""
        self._follow_changes()
        batches = super().__iter__()
        if self._begins_run:
            self._seed.look_again()
            self._seed.check_ranks_agree()  # Ranks may build it before their group has started.
        if self._plan and self._stage is not self._next_stage:
            self._member_decoder.converter = self._plan.converter
            self._stage = self._next_stage
            vars(self).pop("_field_adders", None)
        return batches

    def __len__(self) -> int:
        """Batches per epoch, which is the same on every rank."""
        return len(self._feed.schedule())

    def stats(self) -> dict[str, float]:
        """Totals over the batches delivered so far. The threads' seconds are added together."""
        return super().stats() | {"damaged_shards": self._feed.damaged_shards}

    def __getstate__(self) -> dict[str, Any]:
        """A copy stands at the same place, and has no iterator."""
        kept = {k: v for k, v in vars(self).items() if k not in ("_field_adders", "_pace")}
        if self._transform:  # gpuaug's own steps pickle, whatever the user's objects held.
            kept["_transform"] = _plan_of(self._transform, self._dtype, warns=False).description
        return kept | {"_given": {}, "_pipeline": None, "_ticket": None, "_stats": self.stats()}

    @cached_property
    def _cursor(self) -> Cursor:
        offset = self._feed.batching.start_offset
        return self._feed.schedule().after(offset) if offset else Cursor()

    @cached_property
    def _field_adders(self) -> list[AddFields]:
        return [step.fit(self._stage.image_shapes) for step in self._batch_steps]

    @cached_property
    def _pace(self) -> cuda.Pace:
        return cuda.Pace(self.device)

    @property
    def _endless(self) -> bool:
        return self._feed.batching.endless

    @property
    def _begins_run(self) -> bool:
        """Whether no earlier batch binds the seed. A look at a single one does not."""
        delivered = self._stats["batches"]
        at = self._cursor
        return not delivered or (not at.position and (delivered == 1 or not at.epoch))

    @property
    def _steps(self) -> Transform | None:
        """The transform in gpuaug's own steps."""
        return self._plan.description if self._plan else None

    def _all_samples(self) -> int:
        return self._feed.schedule().samples

    def _own_samples(self) -> int:
        schedule = self._feed.schedule()
        if schedule.steps_per_epoch:
            return len(schedule) * schedule.batch_size
        return -(-schedule.samples // schedule.world_size)

    def _class_names(self) -> list[str] | None:
        try:
            return self._source.classes
        except SettingsError:  # Names that clash, which the constructor let pass for other labels.
            return None

    def _check_output(self, plan: Plan | None) -> None:
        check_output(self._output, self._field_names(plan=plan) + self._cooked_fields)

    def _check_batch_steps(self, stage: RowStage[Any]) -> None:
        """If the images' size does not depend on the data, a step that does not fit fails now."""
        if stage.image_shapes:
            for step in self._batch_steps:
                step.fit(stage.image_shapes)

    def _save(self, cursor: Cursor) -> dict[str, Any]:
        return self._feed.save(cursor)

    def _restore(self, saved: Mapping[str, Any]) -> Cursor:
        cursor = self._feed.restore(saved)
        schedule = self._feed.schedule()
        size = schedule.global_size
        # An order that runs on keeps its first epoch's batch size, so that alone does not tell.
        recounted = (
            cursor.first_batch_size not in (None, size) and cursor.position != cursor.step * size
        )
        if recounted and cursor.step and not schedule.steps_per_epoch:
            under_lightning.check_new_batch_size(cursor.position // cursor.step, size)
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
            if not self._placement.decode_choice.gives_up_device(failure):
                raise
        self._stop()  # Only now, when the failure's traceback holds no memory any more.
        return self._deliver()

    def _deliver(self) -> tuple[Any, Cursor]:
        began = perf_counter()
        if self._pipeline is None:
            self._pipeline = Pipeline(
                self._feed.open(self._cursor, self.threads),
                self._stage,
                on_error=self._on_error,
                filler=self._filler,
                threads=self.threads,
                prefetch=self._placement.prefetch,
            )
            self._pipeline.start()
        assignment, rows, skipped = self._pipeline.take()
        rows.waited = perf_counter() - began

        at = assignment.global_batch.at
        batch = self._stage.collate(rows)
        batch.update(epoch=at.epoch, step=at.step)
        for add_fields in self._field_adders:
            context = BatchContext(
                seed=assignment.key.seed,
                epoch=assignment.global_batch.lap,
                start=at.position,
                positions=assignment.global_batch.share.span,
                device=self.device,
                backend=self.backend,
                labels=rows.labels,
            )
            add_fields(batch, context)
        result = shape_output(batch, self._output)
        self._pace.step()  # Waits if the host is many batches ahead of the GPU.
        stats.add(self._stats, rows.stats() | {"skipped": skipped})
        return result, assignment.global_batch.after


def _plan_of(transform: Transform | None, dtype: torch.dtype, *, warns: bool = True) -> Plan:
    steps = [Resize(256), CenterCrop(224)] if transform is None else transform
    return Plan(steps, as_levels=dtype == torch.uint8, warns=warns)


def _check_decoded_cache(size: int | str, shuffling: Shuffling, cooking: Cooking) -> None:
    """The cache knows an image by its sample's number, which with these does not decide it."""
    if not checks.byte_count("decoded_cache_size", size):
        return
    if shuffling.resample:
        raise SettingsError("resample=True cannot go with decoded_cache_size. Choose one.")
    if cooking.enabled:
        raise SettingsError(
            "decoded_cache_size cannot go with cookers, collate, packing or provenance."
        )
