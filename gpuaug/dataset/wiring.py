"""Builds from a Dataset's `Settings` the parts that make its batches.

A `Wiring` is frozen. A loader whose transform or mix has changed replaces its wiring whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gpuaug.cooking.joining import check_members, with_cooking
from gpuaug.cooking.packing import PackingFeed
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import AddFields, BatchContext
from gpuaug.core.values.geometry import Size
from gpuaug.dataset.settings import Settings
from gpuaug.dataset.shapes import check_buckets
from gpuaug.decode.base import Decoder
from gpuaug.feeds.base import Feed
from gpuaug.feeds.opening import feed_of
from gpuaug.feeds.plain import Ordering, PlainFeed
from gpuaug.feeds.sorting import Sorting
from gpuaug.mixing.twins import as_mix
from gpuaug.order.schedule import Cursor
from gpuaug.pipeline.decode_choice import DecodeChoice
from gpuaug.pipeline.images import ImageStage
from gpuaug.pipeline.laid_out import LaidOutStage
from gpuaug.pipeline.prefetch import Pipeline, Ready
from gpuaug.pipeline.rows import FieldStage, RowStage
from gpuaug.pipeline.targets import Targets
from gpuaug.transforms.plan import Plan, Transform


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """The parts that make a loader's batches."""

    settings: Settings
    samples: PlainFeed  # It has the source, and outlasts a change of transform.
    images: ImageStage | None
    # Those two again, or with cooking what wraps them.
    feed: Feed
    stage: RowStage[Any]

    def __post_init__(self) -> None:
        """Refuse masks or a mix that do not fit, if the images' size is known without data."""
        if self.stage.image_shapes() or self.feed.buckets:
            _ = self._field_adders

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_field_adders"}

    @classmethod
    def of(cls, settings: Settings, source: Any) -> "Wiring":
        reading, members = settings.reading, settings.members
        ordering = Ordering(settings.shuffling, settings.seed, Sorting(reading, settings.label))
        samples = feed_of(
            source,
            reading,
            ordering,
            settings.batching,
            settings.on_error,
            members=members,
            exif=settings.decoding.turns,
        )
        if members.label_is_class:
            _ = samples.source.classes  # It raises if one number would stand for two names.
        guesses = settings.image is None or settings.label == "auto"
        check_members(members, samples, settings.cooking, guesses=guesses)
        return cls._around(samples, settings)

    @classmethod
    def _around(
        cls, samples: PlainFeed, settings: Settings, decoder: Decoder | None = None
    ) -> "Wiring":
        check_buckets(settings.plan, settings.rendering.layout, samples.buckets)
        layout = settings.rendering.layout
        targets = Targets(settings.targets, settings.decoding, settings.plan, layout)
        common = samples.source, settings.members, targets, settings.placement
        images = None
        if plan := settings.plan:
            kind = LaidOutStage if settings.rendering.layout else ImageStage
            parts = plan, settings.decoding, settings.rendering, samples
            decoder = decoder or settings.decoding.decoder(plan.converter)
            images = kind(*common, *parts, decoder=decoder, gives_offsets=settings.gives_offsets)
        inner = images or FieldStage(*common)
        feed, stage = with_cooking(
            samples, inner, settings.cooking, settings.reading, settings.on_error
        )
        return cls(settings=settings, samples=samples, images=images, feed=feed, stage=stage)

    def with_plan(self, plan: Plan) -> "Wiring":
        """A wiring that stands at the same place in the same data, for another transform."""
        assert self.images and self.settings.plan
        decodes_alike = plan.converter == self.settings.plan.converter
        decoder = self.images.decoder if decodes_alike else None  # It has the decoded cache.
        wiring = self._around(self.samples, self.settings.with_plan(plan), decoder)
        if isinstance(wiring.feed, PackingFeed) and isinstance(self.feed, PackingFeed):
            wiring.feed.places = self.feed.places
        return wiring

    def updated(self, transform: Transform | None) -> "Wiring":
        """The wiring for the transform and the mix as they are now: this one, if unchanged."""
        wiring, before = self, self.settings.plan
        if before and (plan := self.settings.plan_for(transform)):
            # A function's changes cannot be seen, so a size that it decides is found anew.
            keeps_size = self.settings.sizes_vary or before.sizes or before.is_traceable
            if not keeps_size or plan.description != before.description:
                wiring = self.with_plan(plan)
        if (mix := as_mix(self.settings.asked_mix)) != self.settings.mix:
            wiring = replace(wiring, settings=replace(wiring.settings, mix=mix))
        return wiring

    @property
    def decode_choice(self) -> DecodeChoice:
        return self.images.decode_choice if self.images else DecodeChoice(jpegs_on_device=False)

    def pipeline(self, cursor: Cursor) -> Pipeline:
        """A new pipeline, not yet started, for the batches from `cursor` to its epoch's end."""
        placement = self.settings.placement
        return Pipeline(
            self.feed.open(cursor, placement.threads),
            self.stage,
            on_error=self.settings.on_error,
            shards=self.samples.shard_count,
            filler=self.settings.filler,
            threads=placement.threads,
            prefetch=placement.prefetch,
        )

    def batch(self, ready: Ready) -> Batch:
        """Collate a pipeline's rows, and then add masks and mix."""
        assignment, rows, _ = ready
        at = assignment.global_batch.at
        batch = self.stage.collate(rows)
        batch.update(epoch=at.epoch, step=at.step)
        for add_fields in self._field_adders[assignment.bucket]:
            context = BatchContext(
                key=assignment.key,
                rows=assignment.global_batch.share.rows,
                start=at.position,
                device=self.settings.placement.device,
                backend=self.settings.placement.backend,
                labels=rows.labels,
            )
            add_fields(batch, context)
        return batch

    @cached_property
    def _field_adders(self) -> dict[Size | None, list[AddFields]]:
        """By bucket, or else under None."""
        buckets: Sequence[Size | None] = self.feed.buckets
        return {bucket: self._fitted(bucket) for bucket in buckets or [None]}

    def _fitted(self, bucket: Size | None) -> list[AddFields]:
        try:
            return [step.fit(self.stage.image_shapes(bucket)) for step in self.settings.batch_steps]
        except SettingsError as error:
            if bucket:
                raise SettingsError(f"For the bucket {bucket}: {error}") from None
            raise
