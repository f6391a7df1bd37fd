"""Reads timm's and torchvision's mixing objects, each with its own library's partners and boxes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.mixing.mix import Mix, Reals, clipped_boxes


def as_mix(given: Any) -> Mix | None:
    """The `Mix` that Dataset's `mix` argument stands for."""
    if given is None or isinstance(given, Mix):
        return given
    if _is(given, "timm", "Mixup", "FastCollateMixup"):
        return _from_timm(given)
    choices = given.transforms if _is(given, "torchvision", "RandomChoice") else [given]
    if choices and all(_is(each, "torchvision", "MixUp", "CutMix") for each in choices):
        return _from_torchvision(choices, given.p if hasattr(given, "transforms") else None)
    raise SettingsError(
        "mix must be a gpuaug.Mix, timm's Mixup, or torchvision v2's MixUp, CutMix or a "
        f"RandomChoice of those two, not {checks.shown(given)}. Call others in the training loop."
    )


def _is(given: Any, library: str, *names: str) -> bool:
    kind = type(given)
    return kind.__module__.partition(".")[0] == library and kind.__name__ in names


@dataclass(frozen=True, kw_only=True)
class TimmMix(Mix):
    twin: Any = field(repr=False, compare=False)  # Scripts turn its `mixup_enabled` off in mid-run.
    side_shares: tuple[float, float] | None  # Its `cutmix_minmax`.
    counts_clipping: bool  # Whether a label's weight goes by the clipped box.

    def _chance(self) -> float:
        return super()._chance() if self.twin.mixup_enabled else 0.0

    def _boxes(self, kept: Reals, random: Reals, size: Integers) -> tuple[Reals, Reals]:
        if self.side_shares is None:
            boxes, left = super()._boxes(kept, random, size)
            return boxes, left if self.counts_clipping else kept
        shortest, longest = np.floor(np.outer(self.side_shares, size))
        sides = shortest + np.floor(random[:, 2:] * (longest - shortest))
        return clipped_boxes(np.floor(random[:, :2] * (size - sides + 1)), sides, size)


class TorchvisionMix(Mix):
    def _partners(self, rows: Integers) -> Integers:
        return np.roll(rows, 1)

    def _sides(self, exact: Reals) -> Reals:
        return 2 * np.floor(exact / 2)


def _from_timm(twin: Any) -> Mix:
    shares = twin.cutmix_minmax
    return TimmMix(
        twin.num_classes,
        mixup=twin.mixup_alpha,
        cutmix=twin.cutmix_alpha,
        smoothing=twin.label_smoothing,
        p=twin.mix_prob,
        switch=twin.switch_prob,
        mode=twin.mode,
        twin=twin,
        side_shares=None if shares is None else checks.interval("cutmix_minmax", shares, 1),
        counts_clipping=bool(twin.correct_lam),
    )


def _from_torchvision(choices: list[Any], chances: list[float] | None) -> Mix:
    alphas = {type(each).__name__: each.alpha for each in choices}
    classes = {each.num_classes for each in choices}
    if len(alphas) < len(choices) or len(classes) > 1 or None in classes:
        raise SettingsError("mix takes at most one MixUp and one CutMix, with one num_classes.")
    weights = dict(zip(alphas, chances or [1.0] * len(choices), strict=True))
    return TorchvisionMix(
        classes.pop(),
        mixup=alphas.get("MixUp", 0.0),
        cutmix=alphas.get("CutMix", 0.0),
        switch=weights.get("CutMix", 0.0) / sum(weights.values()),
        mode="batch",
    )
