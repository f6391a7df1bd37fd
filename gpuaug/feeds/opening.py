"""Turns what a user gives as the source into a source, and chooses its feed."""

from dataclasses import replace
from typing import Any

from gpuaug.core.errors import OnError, SettingsError
from gpuaug.feeds.blends.blend import Blend, Part
from gpuaug.feeds.blends.blended import Blended, BlendFeed
from gpuaug.feeds.buckets.bucketed import buckets_of
from gpuaug.feeds.buckets.feed import BucketFeed
from gpuaug.feeds.buckets.measuring import Measurer
from gpuaug.feeds.plain import Ordering, PlainFeed, SelectedFeed
from gpuaug.feeds.resampled import ResampledFeed
from gpuaug.feeds.wrappers import Repeated, Selector, Wrapper, unwrapped
from gpuaug.order.base import Shuffling
from gpuaug.order.schedule import Batching
from gpuaug.samples.members import Members
from gpuaug.sources.adopt import adopt
from gpuaug.sources.base import Source
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards.paths import as_names
from gpuaug.sources.shards.source import Shards


def feed_of(
    given: Any,
    reading: Reading,
    ordering: Ordering,
    batching: Batching,
    on_error: OnError,
    *,
    members: Members | None = None,
    exif: bool = True,
) -> PlainFeed:
    """`members` and `exif` say how a Bucketed finds the sizes that it was not given."""
    if isinstance(given, Wrapper | Blend | Part):
        # It may hold sample numbers, which would shift if a folder's masks ceased to be samples.
        reading = replace(reading, members=())
    if buckets := buckets_of(given):
        _check_for_buckets(given, ordering.shuffling)
        blend = given if isinstance(given, Blend | Part) else Part(given)
        measure = Measurer(reading, members or Members(None, None, ()), exif)
        return BucketFeed(Blended(blend, reading), buckets, measure, ordering, batching, on_error)
    if isinstance(given, Repeated):
        shuffling = replace(ordering.shuffling, repeats=given.repeats)
        ordering = ordering._replace(shuffling=shuffling)
        given = given.source
    settings = ordering, batching, on_error
    if ordering.shuffling.resample:
        return ResampledFeed(_shards_to_draw(given, reading), *settings)
    whole = unwrapped(given)
    if isinstance(whole, Blend | Part):
        blend = Part(given) if isinstance(given, Selector) else whole
        return BlendFeed(Blended(blend, reading), *settings)
    if isinstance(given, Selector):
        return SelectedFeed(given, as_source(whole, reading), *settings)
    return PlainFeed(as_source(given, reading), *settings)


def as_source(given: Any, reading: Reading) -> Source:
    if isinstance(given, Wrapper):
        raise SettingsError(f"A {type(given).__name__} cannot be used here. Give its source.")
    if isinstance(given, Blend | Part):
        return Blended(given, reading)
    source = adopt(given, reading)
    return Shards(as_names(given), reading) if source is None else source


def _check_for_buckets(given: Any, shuffling: Shuffling) -> None:
    if isinstance(given, Repeated):
        raise SettingsError(
            "A Repeated and a Bucketed each arrange whole batches, so they cannot go together. For "
            "more laps in an epoch, bucket gpuaug.Part(source, repetitions=3)."
        )
    if shuffling.resample:
        raise SettingsError(
            "resample=True draws whole shards, so it is not for a Bucketed. For a stream of its "
            "samples, give steps_per_epoch."
        )
    if callable(shuffling.kind):
        raise SettingsError(
            "A Bucketed takes no function as shuffle. For one order of your own, give "
            "shuffle=False and a Subset with the samples' numbers in that order."
        )


def _shards_to_draw(given: Any, reading: Reading) -> Shards:
    """The source for resample=True, which must be the names of shards."""
    if isinstance(given, Selector):
        raise SettingsError(
            f"resample=True draws whole shards, so it is not for a {type(given).__name__}. For a "
            "stream of its samples, give steps_per_epoch."
        )
    if isinstance(given, Blend | Part):
        raise SettingsError(
            "resample=True is not for a blend. Give steps_per_epoch, and to draw with "
            "replacement, give its parts shuffle_over_epochs_multiplier=-1."
        )
    if (source := adopt(given, reading)) is not None:
        raise SettingsError(
            f"resample=True draws shards, and {source} has none. For a stream of its samples, "
            "give steps_per_epoch."
        )
    return Shards(as_names(given), reading)
