"""Which fields a batch has, and the form that the option `output` gives it."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuaug.core import checks
from gpuaug.core.batch import Batch
from gpuaug.core.batch_step import BatchStep

OutputForm = str | Sequence[str] | Callable[[Batch], Any] | None

_FIELDS = "images", "labels", "sample_keys", "boxes", "flipped", "valid", "fields", "epoch", "step"
_OF_IMAGES = "images", "boxes", "flipped"


def field_names(steps: Sequence[BatchStep], *, images: bool, clips: bool) -> tuple[str, ...]:
    """But for those of cooking."""
    names = [name for name in _FIELDS if images or name not in _OF_IMAGES]
    names += [name for step in steps for name in step.fields]
    return (*names, "frame_indices") if clips else tuple(names)


def check_output(output: OutputForm, names: Sequence[str]) -> OutputForm:
    if output is None or callable(output):
        return output
    for name in checks.items(output):
        checks.choice("A name in output", name, names)
    return output


def shape_output(batch: Batch, output: OutputForm) -> Any:
    if output is None:
        return batch
    if callable(output):
        return output(batch)
    return batch[output] if isinstance(output, str) else tuple(batch[name] for name in output)
