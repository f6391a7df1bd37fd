"""timm's RandAugment and AutoAugment, whose magnitudes run from 0 to 10."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.transforms.colour.base import Uniforms, pick
from gpuaug.transforms.policies.base import (
    MAX_LAYERS,
    Candidate,
    Effect,
    Policy,
    Strength,
    sheared_x,
    sheared_y,
    shifted_x,
    shifted_y,
    turned,
)
from gpuaug.transforms.retouch.operations import (
    AUTOCONTRAST,
    BRIGHTNESS,
    COLOR,
    CONTRAST,
    EQUALIZE,
    POSTERIZE,
    SHARPNESS,
    SOLARIZE,
    SOLARIZE_ADD,
)
from gpuaug.transforms.retouch.warp import WARP, Reals

FULL = 10  # The magnitude of full strength.


def _rising(strength: Strength) -> Reals:
    return 0.1 + 1.8 * strength.share


def _either_way(strength: Strength) -> Reals:
    return np.maximum(0.1, 1 + 0.9 * strength.signed)


def _bits(strength: Strength) -> Reals:
    return np.floor(4 * strength.share)


def _threshold(strength: Strength) -> Reals:
    return np.minimum(256, np.floor(256 * strength.share))


_ENHANCED = {"Color": COLOR, "Contrast": CONTRAST, "Brightness": BRIGHTNESS, "Sharpness": SHARPNESS}
_EFFECTS = {
    "AutoContrast": Effect(AUTOCONTRAST),
    "Equalize": Effect(EQUALIZE),
    "Invert": Effect(SOLARIZE),
    "Rotate": Effect(WARP, lambda s: turned(30 * s.signed, s)),
    "ShearX": Effect(WARP, lambda s: sheared_x(0.3 * s.signed)),
    "ShearY": Effect(WARP, lambda s: sheared_y(0.3 * s.signed)),
    "Posterize": Effect(POSTERIZE, lambda s: np.minimum(_bits(s), 8)),
    "PosterizeIncreasing": Effect(POSTERIZE, lambda s: np.maximum(4 - _bits(s), 0)),
    "PosterizeOriginal": Effect(POSTERIZE, lambda s: np.minimum(4 + _bits(s), 8)),
    "Solarize": Effect(SOLARIZE, _threshold),
    "SolarizeIncreasing": Effect(SOLARIZE, lambda s: 256 - _threshold(s)),
    "SolarizeAdd": Effect(SOLARIZE_ADD, lambda s: np.minimum(128, np.floor(110 * s.share))),
    "Desaturate": Effect(COLOR, lambda s: np.maximum(0.5 - 0.5 * s.share, 0)),
    **{name: Effect(each, _rising) for name, each in _ENHANCED.items()},
    **{f"{name}Increasing": Effect(each, _either_way) for name, each in _ENHANCED.items()},
}
_SHIFTS = "TranslateX", "TranslateY", "TranslateXRel", "TranslateYRel"


@dataclass(frozen=True, kw_only=True)
class TimmPolicy(Policy):
    """One of timm's policies as plain values. It needs no timm to run or to be unpickled."""

    candidates: tuple[tuple[str, float, float], ...]  # Each as a `Candidate`.
    layers: int
    in_groups: bool = False  # Whether a sample takes `layers` candidates in a row, as AutoAugment.
    weights: tuple[float, ...] | None = None  # If given, picks are without replacement.
    spread: float = 0.0  # The magnitudes' standard deviation. With inf, they are uniform from 0.
    most: float = FULL
    shift_pixels: float = 0.0
    shift_share: float = 0.45
    interpolation: Any = "random"
    fill: Any = 128

    def __post_init__(self) -> None:
        checks.integer("num_layers", self.layers, 0, MAX_LAYERS)
        for name, _, _ in self.candidates:
            if name not in _EFFECTS and name not in _SHIFTS:
                raise SettingsError(f"it may draw {name}, for which gpuaug has no exact kernel.")
        if self.weights and np.count_nonzero(self.weights) < self.layers:
            raise SettingsError(f"it draws {self.layers} different operations, and has fewer.")
        checks.settle(self, fill=checks.colour("fill", self.fill))

    @property
    def _layers(self) -> int:
        return self.layers

    @property
    def _effects(self) -> Mapping[str, Effect]:
        pixels = self.shift_pixels
        share = self.shift_share
        return _EFFECTS | {
            "TranslateX": Effect(WARP, lambda s: shifted_x(pixels * s.signed)),
            "TranslateY": Effect(WARP, lambda s: shifted_y(pixels * s.signed)),
            "TranslateXRel": Effect(WARP, lambda s: shifted_x(share * s.width * s.signed)),
            "TranslateYRel": Effect(WARP, lambda s: shifted_y(share * s.height * s.signed)),
        }

    @property
    def _candidates(self) -> Sequence[Candidate]:
        return [Candidate(*each) for each in self.candidates]

    def _pick(self, random: Uniforms) -> NDArray[np.intp]:
        if self.in_groups:
            groups = (random[:, :1] * (len(self.candidates) // self.layers)).astype(np.intp)
            return self.layers * groups + np.arange(self.layers)
        if self.weights is None:
            return super()._pick(random)
        left = np.tile(self.weights, (len(random), 1))
        picked = np.empty(random.shape, np.intp)
        for layer in range(self.layers):
            picked[:, layer] = pick(left, random[:, layer])
            left[np.arange(len(left)), picked[:, layer]] = 0
        return picked

    def _shares(self, magnitudes: Reals, random: Uniforms) -> Reals:
        if self.spread == math.inf:
            magnitudes = magnitudes * random[:, 0]
        elif self.spread > 0:  # By Box and Muller's method.
            normal = np.sqrt(-2 * np.log1p(-random[:, 0])) * np.cos(2 * np.pi * random[:, 1])
            magnitudes = magnitudes + self.spread * normal
        return np.clip(magnitudes, 0, self.most) / FULL


def deit_policy(fill: Sequence[int]) -> TimmPolicy:
    """timm's rand-m9-mstd0.5-inc1, as create_transform builds it for bicubic."""
    rising = [f"{name}Increasing" for name in ("Posterize", "Solarize", *_ENHANCED)]
    others = "AutoContrast", "Equalize", "Invert", "Rotate", "SolarizeAdd", "ShearX", "ShearY"
    names = *others, *rising, "TranslateXRel", "TranslateYRel"
    candidates = tuple((name, 0.5, 9.0) for name in names)
    return TimmPolicy(
        candidates=candidates, layers=2, spread=0.5, interpolation="bicubic", fill=fill
    )
