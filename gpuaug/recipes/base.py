"""Builds a recipe's Dataset from its published settings and the caller's keywords."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import gpuaug

PAIR = "images", "labels"
PILLOW_TAPS = 13  # Three sigmas each way, for Pillow's blur at a radius of up to 2.


def dataset(
    source: Any,
    batch_size: int,
    published: dict[str, Any],
    options: dict[str, Any],
    *,
    delivers: Collection[str] = (),
    kind: Callable[..., gpuaug.Dataset] | None = None,
) -> gpuaug.Dataset:
    """`delivers` names the keywords, such as "fields", whose results the output passes on.

    `kind` builds a subclass of Dataset.
    """
    settings = published | options
    data = (kind or gpuaug.Dataset)(source, batch_size, **settings)
    if "output" not in options and (lost := _misfit(published, settings, delivers)):
        raise gpuaug.SettingsError(
            f"The recipe's output does not fit {lost}={settings[lost]!r}. Pass output too: "
            "None for a Batch with every field, or a function of that."
        )
    return data


def _misfit(
    published: dict[str, Any], settings: dict[str, Any], delivers: Collection[str]
) -> str | None:
    """A keyword whose results the published output would drop, or could not be filled from."""
    wanted = getattr(published.get("masks"), "fields", ())
    found = getattr(settings.get("masks"), "fields", ())
    if wanted != found:
        return "masks"
    if _form(published.get("layout")) != _form(settings.get("layout")):
        return "layout"
    for name in "fields", "collate", "provenance", "targets":
        if name not in delivers and (settings.get(name) or None) != published.get(name):
            return name
    return None


def _form(layout: Any) -> tuple[type, bool]:
    """Layouts of one form give a batch the same fields."""
    return type(layout), bool(getattr(layout, "length", None))
