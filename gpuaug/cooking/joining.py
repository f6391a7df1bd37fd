"""Puts cooking, and perhaps packing, between a feed and a row stage."""

from typing import Any

from gpuaug.cooking.kitchen import Kitchen
from gpuaug.cooking.packing.feed import PackingFeed
from gpuaug.cooking.packing.stage import PackedStage
from gpuaug.cooking.settings import Cooking
from gpuaug.cooking.stage import CookedStage
from gpuaug.core.skipping import OnError
from gpuaug.feeds.base import Feed
from gpuaug.feeds.plain import PlainFeed
from gpuaug.pipeline.rows import RecordStage, RowStage
from gpuaug.sources.settings import Reading


def with_cooking(
    feed: PlainFeed, stage: RecordStage[Any], cooking: Cooking, reading: Reading, on_error: OnError
) -> tuple[Feed, RowStage[Any]]:
    if not cooking.enabled:
        return feed, stage
    kitchen = Kitchen(feed, cooking.cookers or (), reading, provenance=cooking.provenance)
    if not cooking.packing:
        return feed, CookedStage(stage, kitchen, cooking)
    packs = PackingFeed(feed, kitchen, cooking.packing, skips=on_error != "raise")
    return packs, PackedStage(stage, kitchen, cooking)
