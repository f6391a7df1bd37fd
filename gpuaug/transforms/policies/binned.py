"""torchvision's policies, whose magnitudes are bins: RandAugment and its relatives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.transforms.colour.base import Uniforms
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
)
from gpuaug.transforms.retouch.warp import WARP, Reals, interpolation_of
from gpuaug.transforms.step import Reader, Step, fill_of

_MAX_BINS = 10_000


def _effects_of(
    *, shear: float, shift: Callable[[Any], Any], turn: float, change: float, bits: int
) -> dict[str, Effect]:
    """The effects, given their amounts at full strength. `shift` maps a side to pixels."""

    def factor(strength: Strength) -> Reals:
        return 1 + change * strength.signed

    def pixels(strength: Strength, side: Any) -> Reals:
        # The small step keeps a whole number of pixels from being rounded down to the one before.
        return np.asarray(np.trunc(shift(side) * strength.signed * (1 + 1e-9)))

    return {
        "Identity": Effect(None),
        "ShearX": Effect(WARP, lambda s: sheared_x(shear * s.signed)),
        "ShearY": Effect(WARP, lambda s: sheared_y(shear * s.signed)),
        "TranslateX": Effect(WARP, lambda s: shifted_x(-pixels(s, s.width))),
        "TranslateY": Effect(WARP, lambda s: shifted_y(-pixels(s, s.height))),
        "Rotate": Effect(WARP, lambda s: turned(turn * s.signed, s)),
        "Brightness": Effect(BRIGHTNESS, factor),
        "Color": Effect(COLOR, factor),
        "Contrast": Effect(CONTRAST, factor),
        "Sharpness": Effect(SHARPNESS, factor),
        "Posterize": Effect(POSTERIZE, lambda s: 8 - np.rint(bits * s.share)),
        "Solarize": Effect(SOLARIZE, lambda s: 255 * (1 - s.share)),
        "AutoContrast": Effect(AUTOCONTRAST),
        "Equalize": Effect(EQUALIZE),
        "Invert": Effect(SOLARIZE),
    }


_USUAL = _effects_of(shear=0.3, shift=lambda side: 150 / 331 * side, turn=30, change=0.9, bits=4)
_WIDE = _effects_of(shear=0.99, shift=lambda side: 32, turn=135, change=0.99, bits=6)
_DRAWN_FROM = [name for name in _USUAL if name != "Invert"]


class _Binned(Policy):
    def __post_init__(self) -> None:
        interpolation = interpolation_of(self.interpolation)
        checks.settle(self, interpolation=interpolation, fill=checks.colour("fill", self.fill))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        return cls(**cls._settings_of(twin) | {"fill": fill_of(twin, reader.image_type)})

    @property
    def _effects(self) -> Mapping[str, Effect]:
        return _USUAL


@dataclass(frozen=True)
class RandAugment(_Binned):
    """Apply a few of 14 operations at one strength, as torchvision's RandAugment does.

        gpuaug.RandAugment(num_ops=2, magnitude=9)

    timm's has other operations and strengths. For that one, pass timm's own object.

    Args:
        num_ops: How many operations each sample draws, with replacement.
        magnitude: Their strength, from 0 to `num_magnitude_bins` - 1.
        num_magnitude_bins: How many strengths there are.
        interpolation: Of the warps: "nearest", "bilinear" or "bicubic".
        fill: The level or (r, g, b) of what a warp leaves. None is black.
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None

    twins = ("RandAugment",)

    def __post_init__(self) -> None:
        super().__post_init__()
        bins = checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2, _MAX_BINS)
        checks.settle(
            self,
            num_ops=checks.integer("num_ops", self.num_ops, 0, MAX_LAYERS),
            magnitude=checks.integer("magnitude", self.magnitude, 0, bins - 1),
            num_magnitude_bins=bins,
        )

    @property
    def _layers(self) -> int:
        return self.num_ops

    @property
    def _candidates(self) -> Sequence[Candidate]:
        return [Candidate(name, magnitude=self.magnitude) for name in _DRAWN_FROM]

    def _shares(self, magnitudes: Reals, random: Uniforms) -> Reals:
        return magnitudes / (self.num_magnitude_bins - 1)


@dataclass(frozen=True)
class TrivialAugmentWide(_Binned):
    """Apply one of 14 operations at any strength, as torchvision's TrivialAugmentWide does.

        gpuaug.TrivialAugmentWide(interpolation="bilinear")

    Args:
        num_magnitude_bins: How many strengths there are.
        interpolation: Of the warps: "nearest", "bilinear" or "bicubic".
        fill: The level or (r, g, b) of what a warp leaves. None is black.
    """

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None

    twins = ("TrivialAugmentWide",)

    def __post_init__(self) -> None:
        super().__post_init__()
        bins = checks.integer("num_magnitude_bins", self.num_magnitude_bins, 2, _MAX_BINS)
        checks.settle(self, num_magnitude_bins=bins)

    @property
    def _layers(self) -> int:
        return 1

    @property
    def _effects(self) -> Mapping[str, Effect]:
        return _WIDE

    @property
    def _candidates(self) -> Sequence[Candidate]:
        return [Candidate(name) for name in _DRAWN_FROM]

    def _shares(self, magnitudes: Reals, random: Uniforms) -> Reals:
        return np.floor(random[:, 0] * self.num_magnitude_bins) / (self.num_magnitude_bins - 1)


@dataclass(frozen=True)
class AutoAugment(_Binned):
    """Apply one of 25 learned pairs of operations, as torchvision's AutoAugment does.

        gpuaug.AutoAugment("cifar10")

    Args:
        policy: The data that the pairs were learned on: "imagenet", "cifar10" or "svhn".
        interpolation: Of the warps: "nearest", "bilinear" or "bicubic".
        fill: The level or (r, g, b) of what a warp leaves. None is black.
    """

    policy: Any = "imagenet"
    interpolation: Any = "nearest"
    fill: Any = None

    twins = ("AutoAugment",)

    def __post_init__(self) -> None:
        super().__post_init__()
        name = getattr(self.policy, "value", self.policy)
        checks.settle(self, policy=checks.choice("policy", name, tuple(_LEARNED)))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        step = cast(AutoAugment, super().from_twin(name, twin, reader))
        pairs = twin.policies if hasattr(twin, "policies") else twin._policies
        held = [(effect, chance, k or 0) for pair in pairs for effect, chance, k in pair]
        if held != list(step._candidates):
            raise SettingsError(f"its pairs are not the published ones for {step.policy}.")
        return step

    @property
    def _layers(self) -> int:
        return 2

    @property
    def _candidates(self) -> Sequence[Candidate]:
        return _LEARNED[self.policy]

    def _pick(self, random: Uniforms) -> NDArray[np.intp]:
        pairs = (random[:, :1] * (len(self._candidates) // 2)).astype(np.intp)
        return 2 * pairs + np.arange(2)

    def _shares(self, magnitudes: Reals, random: Uniforms) -> Reals:
        return magnitudes / 9


# The pairs of operations that AutoAugment learned (Cubuk et al., 2019), one to a line. Each half
# has an effect, its chance, and its magnitude from 0 to 9.
_TABLES = {
    "imagenet": """
        Posterize    0.4 8   Rotate       0.6 9
        Solarize     0.6 5   AutoContrast 0.6 0
        Equalize     0.8 0   Equalize     0.6 0
        Posterize    0.6 7   Posterize    0.6 6
        Equalize     0.4 0   Solarize     0.2 4
        Equalize     0.4 0   Rotate       0.8 8
        Solarize     0.6 3   Equalize     0.6 0
        Posterize    0.8 5   Equalize     1.0 0
        Rotate       0.2 3   Solarize     0.6 8
        Equalize     0.6 0   Posterize    0.4 6
        Rotate       0.8 8   Color        0.4 0
        Rotate       0.4 9   Equalize     0.6 0
        Equalize     0.0 0   Equalize     0.8 0
        Invert       0.6 0   Equalize     1.0 0
        Color        0.6 4   Contrast     1.0 8
        Rotate       0.8 8   Color        1.0 2
        Color        0.8 8   Solarize     0.8 7
        Sharpness    0.4 7   Invert       0.6 0
        ShearX       0.6 5   Equalize     1.0 0
        Color        0.4 0   Equalize     0.6 0
        Equalize     0.4 0   Solarize     0.2 4
        Solarize     0.6 5   AutoContrast 0.6 0
        Invert       0.6 0   Equalize     1.0 0
        Color        0.6 4   Contrast     1.0 8
        Equalize     0.8 0   Equalize     0.6 0
    """,
    "cifar10": """
        Invert       0.1 0   Contrast     0.2 6
        Rotate       0.7 2   TranslateX   0.3 9
        Sharpness    0.8 1   Sharpness    0.9 3
        ShearY       0.5 8   TranslateY   0.7 9
        AutoContrast 0.5 0   Equalize     0.9 0
        ShearY       0.2 7   Posterize    0.3 7
        Color        0.4 3   Brightness   0.6 7
        Sharpness    0.3 9   Brightness   0.7 9
        Equalize     0.6 0   Equalize     0.5 0
        Contrast     0.6 7   Sharpness    0.6 5
        Color        0.7 7   TranslateX   0.5 8
        Equalize     0.3 0   AutoContrast 0.4 0
        TranslateY   0.4 3   Sharpness    0.2 6
        Brightness   0.9 6   Color        0.2 8
        Solarize     0.5 2   Invert       0.0 0
        Equalize     0.2 0   AutoContrast 0.6 0
        Equalize     0.2 0   Equalize     0.6 0
        Color        0.9 9   Equalize     0.6 0
        AutoContrast 0.8 0   Solarize     0.2 8
        Brightness   0.1 3   Color        0.7 0
        Solarize     0.4 5   AutoContrast 0.9 0
        TranslateY   0.9 9   TranslateY   0.7 9
        AutoContrast 0.9 0   Solarize     0.8 3
        Equalize     0.8 0   Invert       0.1 0
        TranslateY   0.7 9   AutoContrast 0.9 0
    """,
    "svhn": """
        ShearX       0.9 4   Invert       0.2 0
        ShearY       0.9 8   Invert       0.7 0
        Equalize     0.6 0   Solarize     0.6 6
        Invert       0.9 0   Equalize     0.6 0
        Equalize     0.6 0   Rotate       0.9 3
        ShearX       0.9 4   AutoContrast 0.8 0
        ShearY       0.9 8   Invert       0.4 0
        ShearY       0.9 5   Solarize     0.2 6
        Invert       0.9 0   AutoContrast 0.8 0
        Equalize     0.6 0   Rotate       0.9 3
        ShearX       0.9 4   Solarize     0.3 3
        ShearY       0.8 8   Invert       0.7 0
        Equalize     0.9 0   TranslateY   0.6 6
        Invert       0.9 0   Equalize     0.6 0
        Contrast     0.3 3   Rotate       0.8 4
        Invert       0.8 0   TranslateY   0.0 2
        ShearY       0.7 6   Solarize     0.4 8
        Invert       0.6 0   Rotate       0.8 4
        ShearY       0.3 7   TranslateX   0.9 3
        ShearX       0.1 6   Invert       0.6 0
        Solarize     0.7 2   TranslateY   0.6 7
        ShearY       0.8 4   Invert       0.8 0
        ShearX       0.7 9   TranslateY   0.8 3
        ShearY       0.8 5   AutoContrast 0.7 0
        ShearX       0.7 2   Invert       0.1 0
    """,
}


def _parse_pairs(table: str) -> list[Candidate]:
    words = table.split()
    halves = zip(words[0::3], words[1::3], words[2::3], strict=True)
    return [Candidate(effect, float(chance), int(level)) for effect, chance, level in halves]


_LEARNED = {name: _parse_pairs(table) for name, table in _TABLES.items()}
