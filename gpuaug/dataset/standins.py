"""Drop-ins for Dataset that load nothing: one batch, made once on the device and given again."""

import math
import sys
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch

from gpuaug.cooking.settings import Cooking
from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.limits import MAX_BATCH_BYTES, MAX_ROWS, check_batch_bytes
from gpuaug.core.values.batch import Batch
from gpuaug.dataset.dataset import Dataset
from gpuaug.dataset.fixed import FixedSettings
from gpuaug.dataset.loader import Loader
from gpuaug.dataset.made_up import film, photo_side, targets_for
from gpuaug.dataset.output import OutputForm, check_output, field_names, shape_output
from gpuaug.decode.video.clip import check_clip
from gpuaug.mixing.twins import as_mix
from gpuaug.order.schedule import Cursor, check_steps, length
from gpuaug.pipeline.targets import check_company, check_targets
from gpuaug.sources.memory import InMemory

S = TypeVar("S", bound="_StandIn")
Spec = tuple[tuple[int, ...], torch.dtype]

# Dataset's options that choose or read samples. They are accepted, and have nothing to act on.
_UNUSED = """
    label image fields shuffle shuffle_buffer reshuffle drop_last start_offset on_error exif rank
    world_size group max_pixels max_member_bytes seek_index decode decoded_cache_size cache_dir
    resample samples_per_shard cookers collate packing provenance
    decode_on cache_size root storage_options filesystem timeout retries encoding filler targets
"""
_COOKING = ("cookers", "collate", "packing", "provenance")
_SIDES = ("inputs", "targets")


class _StandIn(FixedSettings, Loader):
    _setting_names = Dataset._setting_names | {"shapes", "classes"}
    _default_steps: ClassVar[float]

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
        self.batch_size = checks.integer("batch_size=", batch_size, 1, MAX_ROWS)
        self._classes = checks.integer("classes", classes, 1, sys.maxsize)
        seed = options.get("seed")
        self._seed = torch.initial_seed() if seed is None else checks.seed(seed)
        if steps_per_epoch is None and options.get("resample"):
            steps_per_epoch = math.inf
        self._steps = check_steps(
            self._default_steps if steps_per_epoch is None else steps_per_epoch
        )
        self._fields = checks.items(options.get("fields", ()))
        self._tokens = False
        if options.get("start_offset"):
            raise SettingsError("Without data, start_offset gives no step. Load a Dataset's state.")

        self._options = options
        self._real = self._made_up_dataset(options)
        self._next_real = self._real  # For the next iterator.
        dtype = options.get("dtype", torch.float32)
        self._specs = None if shapes is None else _specs(shapes, dtype, self.batch_size)
        cooking = Cooking(**{name: options[name] for name in _COOKING if name in options})
        self._cooked = cooking.fields
        has_images = options.get("image") is not False
        if "samples" in self._cooked and (cooking.collate or not has_images) and shapes is None:
            raise SettingsError(
                "Without data, there is nothing to cook or collate into batch.samples. Describe "
                "the tensors with shapes=, or use tokens()."
            )
        self._targets = check_targets(options.get("targets"))
        plan = self._real._plan
        check_company(self._targets, plan, mixes=bool(options.get("mix")))
        steps = [options["masks"]] if options.get("masks") else []
        clips = bool(options.get("clip"))
        usual = field_names(steps, plan=plan, clips=clips, targets=bool(self._targets))
        usual += self._cooked
        names = (*self._specs, "epoch", "step") if self._specs else usual
        self._output = check_output(output, names)
        if shapes is not None and any(map(options.get, ("transform", "masks", "mix", "clip"))):
            raise SettingsError(
                "shapes replaces the images, so it takes no transform or masks, and no clip or mix."
            )
        super().__init__(streams=steps_per_epoch is not None or self._steps == math.inf)
        own = {"shapes": shapes, "classes": classes, "steps_per_epoch": steps_per_epoch}
        self._fix_settings(options | own | {"source": source, "output": output})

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
    def device(self) -> torch.device:
        return self._real.device

    @property
    def backend(self) -> str:
        return self._real.backend

    @property
    def threads(self) -> int:
        return 0

    @property
    def transform(self) -> Any:
        """As it was given. Change it or assign another, and the next iterator follows."""
        return self._transform

    @transform.setter
    def transform(self, transform: Any) -> None:
        if self._given is None:  # A subclass's constructor has yet to call this one.
            self._transform = transform
        else:
            self._replace_transform(transform)

    def _replace_transform(self, transform: Any) -> None:
        if self._specs and transform:
            raise SettingsError("shapes replaces the images, so it takes no transform.")
        self._next_real = self._made_up_dataset(self._options | {"transform": transform})
        self._transform = transform

    def __iter__(self) -> Iterator[Any]:
        if self._next_real._follow_changes() or self._real is not self._next_real:
            self._real = self._next_real
            vars(self).pop("_batch", None)
        return super().__iter__()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_given": {}}  # The source need not pickle.

    def __len__(self) -> int:
        return length(self._steps)

    @property
    def _endless(self) -> bool:
        return self._steps == math.inf

    def _all_samples(self) -> int:
        return self._own_samples()

    def _own_samples(self) -> int:
        return len(self) * self.batch_size

    def _made_up_dataset(self, options: Mapping[str, Any]) -> Dataset:
        """A real Dataset of one batch checks the options, and gives the real shapes and types."""
        rng = np.random.default_rng(self._seed)
        side = photo_side(options.get("transform"), options.get("dtype") == torch.uint8)
        photos = [rng.integers(0, 256, (side, side, 3), np.uint8) for _ in range(8)]
        clip = check_clip(options.get("clip"), "exact", 0)
        samples: list[Any] = [film(photos, clip)] if clip else photos
        rows = [samples[row % len(samples)] for row in range(self.batch_size)]
        mix = as_mix(options.get("mix"))
        classes = min(self._classes, mix.num_classes) if mix else self._classes
        labels = rng.integers(classes, size=self.batch_size)
        used = {name: value for name, value in options.items() if name not in _UNUSED.split()}
        if clip:
            used["clip"] = replace(clip, short="repeat")
        if options.get("image") is False:
            used["image"] = False
        return Dataset(InMemory(rows, labels), self.batch_size, world_size=1, **used)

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
        batch: Batch = self._real._first_batch()
        batch.fields = {name: [""] * self.batch_size for name in self._fields}
        if self._targets:
            batch.targets = targets_for(batch, self._targets)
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
        result = shape_output(Batch(batch, epoch=epoch, step=step), self._output)
        self._stats["batches"] += 1
        self._stats["samples"] += self.batch_size
        return result, Cursor(epoch + 1) if step + 1 >= self._steps else Cursor(epoch, step + 1)


class SyntheticBatches(_StandIn):
    """Random values in the real shapes, to measure a model with the loader out of the way.

        data = gpuaug.SyntheticBatches(shards, 256, transform=steps)  # In place of gpuaug.Dataset.

    It takes a Dataset's arguments, and reads nothing. One batch is made, and given at every step.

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


def _overwrite(value: Any) -> None:
    """Every tensor in it, with a placeholder's value."""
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
