"""Mix: its settings, and the partner, weight and box that each row of a batch draws."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers, helper, native_with_gil
from gpuaug.core.philox import Purpose, RandomKey, RandomStream, row_words
from gpuaug.core.system import machine
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import AddFields, BatchContext, ImageShape
from gpuaug.mixing.apply import MIX_ROW, MixTable, mix_with_torch, mix_with_triton
from gpuaug.samples.labels import NO_LABEL

Reals = NDArray[np.float64]

MAX_CLASSES = 2**24  # A label travels as a float32.
_MIN_ALPHA = 1e-6
_MAX_ALPHA = 1e6
_DTYPES = torch.float32, torch.float16, torch.bfloat16, torch.uint8

# A row's random numbers.
_MIXES = 0
_CUTS = 1
_BOX = slice(2, 6)

# A gamma number takes one draw for each try. These two ranges lie beyond all other draws.
_FIRST_GAMMA = 1 << 16
_SECOND_GAMMA = 2 << 16


@dataclass(frozen=True)
class Mix:
    """MixUp and CutMix with label smoothing. A batch's `labels` become float32 [B, num_classes].

        mix = gpuaug.Mix(1000, mixup=0.8, cutmix=1.0, smoothing=0.1)  # DeiT's
        data = gpuaug.Dataset(shards, 256, transform=steps, mix=mix)
        images, soft_labels = mix(images, labels)  # Or on a batch from anywhere else.

    The first row's partner is the last, and so on inwards. Filler rows are left out.

    Args:
        num_classes: Labels are below this.
        mixup: The alpha of the beta distribution from which a blend's share is drawn. 0 for none.
        cutmix: The same for the area of a box from the partner.
        smoothing: The share of each label that is spread over all classes.
        p: The probability of mixing.
        switch: The probability of CutMix, where both have an alpha.
        mode: Whether each row draws ("elem"), each pair ("pair"), or the whole batch ("batch").
    """

    num_classes: int
    _: KW_ONLY
    mixup: float = 0.0
    cutmix: float = 0.0
    smoothing: float = 0.0
    p: float = 1.0
    switch: float = 0.5
    mode: str = "elem"

    fields = ()  # It replaces `images` and `labels`, and adds no field.

    def __post_init__(self) -> None:
        checks.settle(
            self,
            num_classes=checks.integer("num_classes", self.num_classes, 1, MAX_CLASSES),
            mixup=_alpha("mixup", self.mixup),
            cutmix=_alpha("cutmix", self.cutmix),
            smoothing=_share("smoothing", self.smoothing),
            p=checks.probability(self.p),
            switch=_share("switch", self.switch),
            mode=checks.choice("mode", self.mode, ("elem", "pair", "batch")),
        )

    def __call__(
        self, images: torch.Tensor, labels: Any, *, seed: int | None = None, backend: str = "auto"
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """New images and soft labels, where `images` are. Rows with label -100 are left out.

        Labels are checked on the host, so those on a GPU make it wait. Without `seed`, each call
        takes one from torch's generator.
        """
        classes = _checked_labels(images, labels)
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))
        backend = machine.backend(
            checks.choice("backend", backend, machine.BACKENDS), images.device
        )
        images = images.detach()
        if not images.movedim(1, -1).is_contiguous():  # Channels-last may stay so.
            images = images.contiguous()
        if backend != "triton":  # The CPU backend mixes in place.
            images = images.clone()
        self._check_classes(classes, classes != NO_LABEL, names=None)
        key = RandomKey(checks.seed(seed), epoch=0, first=0)
        (mixed,), soft = self._mix([images], classes, classes != NO_LABEL, key, backend)
        return mixed, soft

    def fit(self, shapes: Sequence[ImageShape]) -> AddFields:
        """The function that mixes a Dataset's batches. It takes images of any shape."""
        return self._change_fields

    def _change_fields(self, batch: Batch, context: BatchContext) -> None:
        listed = isinstance(batch.images, list)
        views = batch.images if listed else [batch.images]
        labels = np.array(context.labels, np.int64)
        valid = batch.valid.numpy()
        self._check_classes(labels, valid | (labels != NO_LABEL), batch.sample_keys)
        views, batch.labels = self._mix(views, labels, valid, context.key, context.backend)
        batch.images = views if listed else views[0]

    def _check_classes(
        self, labels: Integers, checked: NDArray[np.bool_], names: Sequence[str] | None
    ) -> None:
        wrong = np.flatnonzero(checked & ((labels < 0) | (labels >= self.num_classes)))
        if not len(wrong):
            return
        name = names[wrong[0]] if names else f"Row {wrong[0]}"
        label = labels[wrong[0]]
        if label == NO_LABEL:
            raise SettingsError(f"Mix needs labels, and {name!r} has none. Name them with label=.")
        raise SettingsError(
            f"{name!r} has the label {label}, and Mix has the classes 0 to {self.num_classes - 1}. "
            "Correct its num_classes, or renumber the labels with a function as label=."
        )

    def _mix(
        self,
        views: list[torch.Tensor],
        labels: Integers,
        valid: NDArray[np.bool_],
        key: RandomKey,
        backend: str,
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """The mixed views and the soft labels. All views share a box, scaled to their size."""
        size = np.array(views[0].shape[-2:])
        table = self._draw(labels, valid, key, size)
        apply = mix_with_triton if backend == "triton" else mix_with_torch
        mixed = []
        for view in views:
            own = table.copy()
            own["box"] = np.rint(own["box"] * np.tile(np.array(view.shape[-2:]) / size, 2))
            images, soft = apply(view, own, self.num_classes)
            mixed.append(images)
        return mixed, soft

    def _draw(
        self, labels: Integers, valid: NDArray[np.bool_], key: RandomKey, size: Integers
    ) -> MixTable:
        rows = np.arange(len(labels))
        partners = rows.copy()
        partners[valid] = self._partners(rows[valid])
        # The row whose draws each row takes.
        leaders = {"elem": rows, "pair": np.minimum(rows, partners), "batch": 0 * rows}[self.mode]

        random = key.uniforms(Purpose.MIXING, len(rows), _BOX.stop)
        both = self.mixup and self.cutmix
        cuts = random[:, _CUTS] < (self.switch if both else bool(self.cutmix))
        alphas = np.where(cuts, self.cutmix, self.mixup or 1.0)
        kept = _betas(key.bind(Purpose.MIXING), alphas)[leaders]
        cuts = cuts[leaders]
        random = random[leaders]
        mixes = (random[:, _MIXES] < self._chance()) & (partners != rows)
        boxes, kept_by_boxes = self._boxes(kept, random[:, _BOX], size)

        table = np.zeros(len(rows), MIX_ROW)
        table["partner"] = partners
        table["share"] = (1 - kept) * (mixes & ~cuts)
        table["box"] = boxes * (mixes & cuts)[:, None]
        kept = np.where(mixes, np.where(cuts, kept_by_boxes, kept), 1)
        labelled = labels != NO_LABEL
        table["labels"] = np.stack([labels, labels[partners]], axis=1) * labelled[:, None]
        weights = np.stack([kept, 1 - kept], axis=1) * (1 - self.smoothing)
        table["weights"] = weights * labelled[:, None]
        table["floor"] = self.smoothing / self.num_classes * labelled
        return table

    def _chance(self) -> float:
        return self.p if self.mixup or self.cutmix else 0.0

    def _partners(self, rows: Integers) -> Integers:
        return rows[::-1]

    def _boxes(self, kept: Reals, random: Reals, size: Integers) -> tuple[Reals, Reals]:
        """[rows, 4] boxes that leave about `kept` of the area, and the share that labels keep."""
        sides = self._sides(np.sqrt(1 - kept)[:, None] * size)
        corners = np.floor(random[:, :2] * size) - sides // 2
        return clipped_boxes(corners, sides, size)

    def _sides(self, exact: Reals) -> Reals:
        return np.floor(exact)


def clipped_boxes(corners: Reals, sides: Reals, size: Integers) -> tuple[Reals, Reals]:
    """The boxes within the image, and the share of its area that each leaves."""
    firsts = corners.clip(0, size)
    ends = (corners + sides).clip(0, size)
    return np.concatenate([firsts, ends], axis=1), 1 - ((ends - firsts) / size).prod(axis=1)


def _alpha(name: str, value: Any) -> float:
    if not checks.is_finite(value) or (value and not _MIN_ALPHA <= value <= _MAX_ALPHA):
        raise SettingsError(
            f"{name} must be 0, or an alpha from {_MIN_ALPHA:g} to {_MAX_ALPHA:g} such as 0.8, "
            f"not {checks.shown(value)}."
        )
    return float(value)


def _share(name: str, value: Any) -> float:
    if not checks.is_finite(value) or not 0 <= value <= 1:
        raise SettingsError(f"{name} must be from 0 to 1, not {checks.shown(value)}.")
    return float(value)


def _checked_labels(images: Any, labels: Any) -> Integers:
    is_batch = isinstance(images, torch.Tensor) and images.ndim in (4, 5) and images.numel()
    if not is_batch or images.dtype not in _DTYPES:
        found = f"{images.dtype} {list(images.shape)}" if torch.is_tensor(images) else type(images)
        raise SettingsError(
            "images must be a tensor [B, C, H, W] or [B, C, T, H, W] of float32, float16, "
            f"bfloat16 or uint8, not {found}."
        )
    classes = checks.items(labels)
    are_whole = all(issubclass(kind, int | np.integer) for kind in set(map(type, classes)))
    if len(classes) != len(images) or not are_whole:
        raise SettingsError(
            f"labels must be {len(images)} class numbers, one for each image, not "
            f"{checks.shown(labels)}."
        )
    return np.array(classes, np.int64)


@native_with_gil
def _betas(random: RandomStream, alphas: NDArray[np.float64]) -> NDArray[np.float64]:
    """One number from Beta(alpha, alpha) for each row."""
    found = np.empty(len(alphas))
    for row in range(len(alphas)):
        one = _log_gamma(random, row, _FIRST_GAMMA, alphas[row])
        other = _log_gamma(random, row, _SECOND_GAMMA, alphas[row])
        found[row] = 1 / (1 + math.exp(other - one))
    return found


@helper
def _log_gamma(random: RandomStream, row: int, draw: int, shape: float) -> float:
    """The logarithm of a gamma number, which for a small `shape` may itself underflow.

    Marsaglia and Tsang's method gives one of `shape` + 1, and a uniform's power brings that down.
    """
    centre = shape + 2 / 3
    while True:
        radius, angle, height, lowering = row_words(random, row, draw)
        normal = math.sqrt(-2 * math.log(_open_uniform(radius))) * math.cos(
            2 * math.pi * _open_uniform(angle)
        )
        cube = (1 + normal / math.sqrt(9 * centre)) ** 3
        if cube > 0:
            bound = normal**2 / 2 + centre * (1 - cube + math.log(cube))
            if math.log(_open_uniform(height)) < bound:
                return math.log(centre * cube) + math.log(_open_uniform(lowering)) / shape
        draw += 1


@helper
def _open_uniform(word: int) -> float:
    """A random word as a number strictly between 0 and 1."""
    return (word + 0.5) / 2.0**32
