"""Puts cooking, and perhaps packing, between a feed and a row stage."""

from typing import Any

from gpuaug.cooking.cooker import Cooking
from gpuaug.cooking.packing import PackedStage, PackingFeed
from gpuaug.cooking.stage import CookedStage, CookingReader
from gpuaug.core.errors import OnError, SettingsError
from gpuaug.feeds.base import Feed
from gpuaug.feeds.plain import PlainFeed
from gpuaug.pipeline.rows import RecordStage, RowStage
from gpuaug.samples.members import Members
from gpuaug.sources.settings import Reading


def check_members(members: Members, feed: PlainFeed, cooking: Cooking, *, guesses: bool) -> None:
    """Keep the default choice of members from passing over what the data's maker meant.

    `guesses` says that image= or label= was left to its default.
    """
    all_taken = cooking.collate is not None or cooking.packing is not None
    if cooking.has_own_cookers or cooking.packing:  # Their rows need not be like the source's.
        members.labels.check_auto_label(all_taken=all_taken)
    else:
        members.labels.check_auto_label(feed.source.member_names, all_taken=all_taken)
    if guesses and not cooking.has_own_cookers:
        for origin in feed.origins:
            if origin.loader:
                raise SettingsError(
                    f"{origin.loader} is code, which is not run. Do its work in a "
                    "cooker, or to take members as they are stored, give both image= and label=."
                )


def with_cooking(
    feed: PlainFeed, stage: RecordStage[Any], cooking: Cooking, reading: Reading, on_error: OnError
) -> tuple[Feed, RowStage[Any]]:
    if not cooking.enabled:
        return feed, stage
    reader = CookingReader(feed, cooking.cookers or (), reading, provenance=cooking.provenance)
    if not cooking.packing:
        return feed, CookedStage(stage, reader, cooking)
    packs = PackingFeed(feed, reader, cooking.packing, skips=on_error != "raise")
    return packs, PackedStage(stage, reader, cooking)
