"""Which fields a batch has, and the form that the option `output` gives it."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuaug.core import checks
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import BatchStep
from gpuaug.pipeline import geometry_notes
from gpuaug.transforms.plan import Plan

OutputForm = str | Sequence[str] | Callable[[Batch], Any] | None

_FIELDS = "labels", "sample_keys", "valid", "fields", "epoch", "step"


def field_names(
    steps: Sequence[BatchStep], *, plan: Plan | None, clips: bool, targets: bool
) -> tuple[str, ...]:
    """But for those of cooking. Without a plan, there are no images."""
    names = ["images", *_FIELDS, "original_sizes"] if plan else [*_FIELDS]
    if plan and plan.is_traceable:
        names += geometry_notes.FIELDS
    if targets:
        names.append("targets")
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
