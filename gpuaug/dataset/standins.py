"""Drop-ins for Dataset that load nothing: one batch, made once on the device and given again."""

import inspect
import io
import math
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import cycle, islice
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch

from gpuaug.cooking.cooker import Cooking
from gpuaug.core import checks
from gpuaug.core.checks import MAX_BATCH_BYTES, MAX_ROWS, check_batch_bytes
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.layouts import Arrangement, Padded, Patches, arrange
from gpuaug.dataset.dataset import Dataset
from gpuaug.dataset.loader import Loader
from gpuaug.dataset.lookalike import advising_on_keywords
from gpuaug.dataset.model_output import MODEL, OWN_OUTPUT
from gpuaug.dataset.settings import (
    OutputForm,
    Settings,
    check_output,
    from_options,
    shape_output,
    targets_of,
)
from gpuaug.dataset.wiring import Wiring
from gpuaug.decode.video.clip import Clip
from gpuaug.feeds.buckets.bucketed import Bucketed, buckets_of
from gpuaug.order.schedule import Cursor, check_steps, length
from gpuaug.pipeline.targets import as_asked, check_targets, made_up_targets
from gpuaug.sources.memory import InMemory
from gpuaug.targets.boxes import Boxes
from gpuaug.transforms.geometric.crops import RandomCrop
from gpuaug.transforms.plan import Transform

S = TypeVar("S", bound="_StandIn")
Spec = tuple[tuple[int, ...], torch.dtype]

# Dataset's options that choose or read samples. They are accepted, and have nothing to act on.
_UNUSED = """
    label image fields shuffle shuffle_buffer reshuffle drop_last start_offset on_error exif rank
    world_size group max_pixels max_member_bytes seek_index decode decoded_cache_size cache_dir
    resample samples_per_shard cookers collate packing provenance
    decode_on cache_size root storage_options filesystem timeout retries encoding filler targets
"""
_SIDES = ("inputs", "targets")


class _StandIn(Loader):
    _setting_names = Dataset._setting_names | {"shapes", "classes"}
    _default_steps: ClassVar[float]
    _tokens = False

    @advising_on_keywords
    def __init__(
        self,
        source: Any = None,
        batch_size: int | None = None,
        *,
        shapes: Mapping[str, Any] | None = None,
        classes: int = 1000,
        steps_per_epoch: float | None = None,
        output: OutputForm = None,
        **options: Any,
    ) -> None:
        """Takes Dataset's arguments, and does not read `source`."""
        batch_size = checks.integer("batch_size=", batch_size, 1, MAX_ROWS)
        given = _with_defaults(source, batch_size, options)
        self._classes = checks.integer("classes", classes, 1, sys.maxsize)
        self._seed = torch.initial_seed() if given["seed"] is None else checks.seed(given["seed"])
        if steps_per_epoch is None and given["resample"]:
            steps_per_epoch = math.inf
        streams = steps_per_epoch is not None or self._default_steps == math.inf
        self._steps = check_steps(
            self._default_steps if steps_per_epoch is None else steps_per_epoch
        )
        if given["start_offset"]:
            raise SettingsError("Without data, start_offset gives no step. Load a Dataset's state.")

        settings = _made_up_settings(given)
        self._specs = None if shapes is None else _specs(shapes, given["dtype"], batch_size)
        if self._specs and any(map(given.get, ("transform", "masks", "mix", "clip", "layout"))):
            raise SettingsError(
                "shapes replaces the images, so it takes no transform or masks, and no clip, mix "
                "or layout."
            )
        cooking = from_options(Cooking, given)
        if "samples" in cooking.fields and (cooking.collate or not settings.plan) and not shapes:
            raise SettingsError(
                "Without data, there is nothing to cook or collate into batch.samples. Describe "
                "the tensors with shapes=, or use tokens()."
            )
        self._cooked = cooking.fields
        self._fields = checks.items(given["fields"])
        self._targets = targets_of(given["targets"], output)
        self._label = given["label"]
        if output == MODEL and (self._specs or self._fields):
            raise SettingsError(f'output="model" has no keyword for shapes or fields. {OWN_OUTPUT}')
        asked = MODEL if output == MODEL else None
        usual = replace(settings, targets=self._targets, cooking=cooking, output=asked).field_names
        check_output(output, (*self._specs, "epoch", "step") if self._specs else usual)
        self._output = output
        self._buckets = () if self._specs else buckets_of(source)

        super().__init__(self._made_up_wiring(settings), self._steps if streams else None)
        own = {"shapes": shapes, "classes": classes, "steps_per_epoch": steps_per_epoch}
        self._fix_settings(given | own | {"output": output})

    def __repr__(self) -> str:
        shapes = f", shapes={self._specs}" if self._specs else ""
        sizes = f"batch_size={self.batch_size}, steps_per_epoch={self._steps}"
        return f"{type(self).__name__}({sizes}{shapes})"

    @classmethod
    def tokens(
        cls: type[S], batch_size: int, length: int, *, vocab_size: int = 32000, **options: Any
    ) -> S:
        """int64 [B, length] inputs and targets, with the position and the segmentation of each."""
        names = [side + part for side in _SIDES for part in ("", "_position", "_segmentation")]
        shapes = dict.fromkeys(names, ((checks.integer("length", length),), torch.int64))
        classes = checks.integer("vocab_size", vocab_size, 1, sys.maxsize)
        made = cls(batch_size=batch_size, shapes=shapes, classes=classes, **options)
        made._tokens = True
        return made

    @property
    def threads(self) -> int:
        return 0

    def __len__(self) -> int:
        return length(self._steps)

    def _replace_transform(self, transform: Transform | None) -> None:
        if self._specs and transform:
            raise SettingsError("shapes replaces the images, so it takes no transform.")
        super()._replace_transform(transform)

    def _follow_changes(self) -> None:
        wiring = self._wiring.updated(self._transform)
        if wiring is not self._wiring:  # The transform may need larger photos.
            self._wiring = self._made_up_wiring(wiring.settings)
            vars(self).pop("_batch", None)

    def _all_samples(self) -> int:
        return self._own_samples()

    def _own_samples(self) -> int:
        return len(self) * self.batch_size

    def _made_up_wiring(self, settings: Settings) -> Wiring:
        """A real wiring, over one batch of random photos, gives the real shapes and types."""
        rng = np.random.default_rng(self._seed)
        side = _photo_side(settings)
        photos = [rng.integers(0, 256, (side, side, 3), np.uint8) for _ in range(8)]
        clip = settings.decoding.clip
        samples: list[Any] = [film(photos, clip)] if clip else photos
        rows = list(islice(cycle(samples), settings.batching.batch_size))
        classes = min(self._classes, settings.mix.num_classes) if settings.mix else self._classes
        labels = rng.integers(classes, size=len(rows))
        source: Any = InMemory(rows, labels)
        if settings.targets:
            pairs = zip(rows, labels, strict=True)
            source = [{"image": row, "cls": label, "boxes": []} for row, label in pairs]
        if self._buckets:
            source = Bucketed(source, self._buckets, np.full((len(rows), 2), side))
        return Wiring.of(settings, source)

    @abstractmethod
    def _fill(self, batch: Batch) -> Batch:
        """Give values to a batch of the right shapes."""

    @cached_property
    def _batch(self) -> Batch:
        if self._specs:
            return self._fill(
                Batch(
                    (name, torch.empty(self.batch_size, *shape, dtype=dtype, device=self.device))
                    for name, (shape, dtype) in self._specs.items()
                )
            )
        with closing(self._wiring.pipeline(Cursor())) as pipeline:
            pipeline.start()
            ready = pipeline.take()
            batch = self._wiring.batch(ready)
        batch.fields = {name: [""] * self.batch_size for name in self._fields}
        if self._targets:
            plan = self._wiring.settings.plan
            batch.targets = made_up_targets(
                as_asked(self._targets, plan),
                self.batch_size,
                ready.rows.arrangements or _arrangements_of(batch),
                listed=bool(plan and plan.listed),
                device=self.device,
            )
        if "samples" in self._cooked:
            batch["samples"] = [None] * self.batch_size
        if "provenance" in self._cooked:
            batch["provenance"] = [[] for _ in range(self.batch_size)]
        return self._fill(batch)

    def _next(self) -> tuple[Any, Cursor]:
        epoch = self._cursor.epoch
        step = self._cursor.step
        # The tensors are shared. The lists are not, so that a loop may change them.
        batch = Batch(
            (k, v.copy() if isinstance(v, list | dict) else v) for k, v in self._batch.items()
        )
        output = self._output
        if output == MODEL:
            made_up = self._wiring.settings.model_output()
            labelled = made_up.labelled if self._label == "auto" else self._label is not None
            output = replace(made_up, targets=self._targets, labelled=labelled)
        result = shape_output(Batch(batch, epoch=epoch, step=step), output)
        self._count({"batches": 1, "samples": self.batch_size})
        return result, Cursor(epoch + 1) if step + 1 >= self._steps else Cursor(epoch, step + 1)


class SyntheticBatches(_StandIn):
    """Random values in the real shapes, to measure a model with the loader out of the way.

        data = gpuaug.SyntheticBatches(shards, 256, transform=steps)  # In place of gpuaug.Dataset.

    It takes a Dataset's arguments, and reads nothing. One batch is made, and given at every step.
    Its photos are square, so of a Bucketed it has the squarest bucket.

    Args:
        shapes: Other tensors in place of the images, as {"audio": (16000,)}. See also `tokens`.
        classes: Labels are below this.
        steps_per_epoch: 100 unless given.
    """

    _default_steps = 100

    def _fill(self, batch: Batch) -> Batch:
        if not self._specs:
            return batch
        rng = np.random.default_rng(self._seed)
        if self._tokens:
            text = rng.integers(self._classes, size=(self.batch_size, batch.inputs.shape[1] + 1))
            for side, tokens in zip(_SIDES, (text[:, :-1], text[:, 1:]), strict=True):
                batch[side].copy_(torch.from_numpy(tokens))
                batch[f"{side}_position"].copy_(torch.arange(tokens.shape[1]))
                batch[f"{side}_segmentation"].fill_(1)
            return batch
        for tensor in batch.values():
            if tensor.is_floating_point() or tensor.is_complex():
                values = rng.standard_normal(tensor.shape, np.float32)
            else:
                top = 1 if tensor.dtype == torch.bool else torch.iinfo(tensor.dtype).max
                values = rng.integers(min(self._classes, top + 1), size=tensor.shape)
            tensor.copy_(torch.from_numpy(values))
        return batch


class PlaceholderBatches(_StandIn):
    """Endless batches of -1 in the real shapes, for ranks that load no data. Booleans are false.

        data = gpuaug.Dataset(...) if loads_data else gpuaug.PlaceholderBatches(batch_size=256)

    It takes the arguments of SyntheticBatches, and reads nothing.
    """

    _default_steps = math.inf

    def _fill(self, batch: Batch) -> Batch:
        _overwrite(batch)
        if not self._specs:
            batch.sample_keys = [""] * self.batch_size
        return batch


def _with_defaults(source: Any, batch_size: int, options: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of Dataset, by name. An unknown keyword is a TypeError."""
    bound = inspect.signature(Dataset).bind(source, batch_size, **options)
    bound.apply_defaults()
    return dict(bound.arguments)


def _made_up_settings(given: Mapping[str, Any]) -> Settings:
    """The settings for made-up photos: those given, without any that choose or read samples."""
    unused = ("source", "batch_size", *_UNUSED.split())
    used = {name: value for name, value in given.items() if name not in unused}
    used["world_size"] = 1
    if "crop_offsets" in checks.items(given["output"]):
        used["output"] = "crop_offsets"
    for target in check_targets(given["targets"]).values():
        if isinstance(target, Boxes):  # A step may ask for them.
            used["targets"] = {"boxes": replace(target, carry=())}
    if given["image"] is False:
        used["image"] = False
    if isinstance(given["clip"], Clip):
        used["clip"] = replace(given["clip"], short="repeat")
    return Settings.of(_with_defaults([], given["batch_size"], used))


def _overwrite(value: Any) -> None:
    """Fill every tensor in nested lists and dicts with a placeholder's value."""
    if isinstance(value, torch.Tensor):
        value.fill_(False if value.dtype == torch.bool else -1)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _overwrite(item)


def _specs(shapes: Mapping[str, Any], usual: torch.dtype, rows: int) -> dict[str, Spec]:
    """Each value is the shape of one row, or (shape, dtype)."""
    if not isinstance(shapes, Mapping) or not shapes or {"epoch", "step"} & set(shapes):
        raise SettingsError(
            'shapes must be like {"audio": (16000,), "label": ((), torch.int64)}, without the '
            f"names epoch and step, not {shapes!r}."
        )
    specs = {}
    for name, value in shapes.items():
        typed = (
            isinstance(value, Sequence) and len(value) == 2 and isinstance(value[1], torch.dtype)
        )
        shape, dtype = value if typed else (value, usual)
        what = f"A side of {name!r}"
        sides = (checks.integer(what, side, 0, MAX_BATCH_BYTES) for side in checks.items(shape))
        specs[name] = tuple(sides), dtype
    row_bytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in specs.values())
    check_batch_bytes("A batch of these shapes", rows * row_bytes)
    return specs


def _photo_side(settings: Settings) -> int:
    """The side of the made-up photos: 224, unless the layout holds less or a crop needs more."""
    side, layout, plan = 224, settings.rendering.layout, settings.plan
    if isinstance(layout, Padded) and layout.size:
        side = min(side, *checks.items(layout.size))
    elif isinstance(layout, Patches):
        patches = min(side // layout.size, math.isqrt(layout.length or side**2))
        side = max(patches // layout.merge, 1) * layout.merge * layout.size
    steps = [step for view in plan.steps for step in view] if plan else []
    crops = [step.size_after(None) for step in steps if isinstance(step, RandomCrop)]
    return max([side, *map(max, crops)])


def film(photos: Sequence[Any], clip: Clip) -> bytes:
    """A QuickTime file of raw frames, which is as long as the clip."""
    import av

    file = io.BytesIO()
    with av.open(file, "w", "mov") as container:
        stream = container.add_stream("rawvideo", Fraction(clip.fps).limit_denominator(1001))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.height, codec.width, _ = photos[0].shape
        codec.pix_fmt = "rgb24"
        for photo in islice(cycle(photos), clip.frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(photo)))
    return file.getvalue()


def _arrangements_of(batch: Batch) -> list[Arrangement]:
    """Those of a batch of a fixed size, by view."""
    images = batch.get("images", [])
    views = images if isinstance(images, list) else [images]
    return [arrange(None, np.full((len(view), 2), view.shape[-2:])) for view in views]
