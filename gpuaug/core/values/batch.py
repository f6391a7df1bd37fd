"""What a Dataset yields."""

import copy
import dataclasses
import dis
import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch

_ITEMS_SHOWN = 3
_FOR_TUPLES = (
    "Write batch.images and batch.labels. Or, for `for images, labels in data`, give the Dataset "
    'output=("images", "labels").'
)


class Batch(dict[str, Any]):
    """One batch: a dict, so training frameworks can move it, whose fields are also attributes.

        for batch in data:
            loss = criterion(model(batch.images), batch["labels"])

    For `for images, labels in data`, give the Dataset `output=("images", "labels")`.

    Fields of a batch of images, each with one entry for each row:
        images: [B, 3, H, W], or [B, 3, T, H, W] for clips. With `Views`, a list of those.
        labels: int64 [B], or with `mix` float32 [B, classes].
        sample_keys: Each sample's key.
        original_sizes: int64 [B, 2]: the height and width of each upright photo.
        boxes: int64 [B, 4]: top, left, height and width of what the image shows of its photo.
        flipped: bool [B]: whether it is mirrored left to right.
        matrices: float32 [B, 2, 3], from the photo's (x, y, 1) to the image's (x, y). These three
            are lists with `Views`, and are left out after a PerImage that may move pixels.
        valid: bool [B]. It is False for a filler row, which only keeps the batch's size.
        fields: The further members that `fields=` asks for.

    With a layout or buckets, and as lists with `Views`:
        sizes: int64 [B, 2]: each image's height and width, without padding.
        crop_offsets: int64 [B, 2]: its top and left in the whole photo, once that is resized and
            flipped. A batch of a fixed size has these if `output` names them.
        pixel_mask: With Padded, bool [B, H, W], true on the image.
        patch_coords: With Patches, int64 [B, length, 2] or [all patches, 2]: row and column.
        patch_mask: With a `length`, bool [B, length], true for the image's own patches.

    With Patches, image_counts is int64 [B], and says how many images each row has. If that is not
    always 1, then labels, sample_keys, valid and fields have an entry for each row, and the others
    above one for each image.

    Targets, masks, clips and cookers add fields of their own. repr() lists those of a batch.
    """

    def to(
        self,
        device: str | int | torch.device | None = None,
        *others: Any,
        non_blocking: bool | None = None,
        **options: Any,
    ) -> "Batch":
        """A new batch with every tensor on `device`, including those in lists and dicts.

        Images and labels come on the Dataset's device already. By default, a copy to a GPU does not
        block, since a blocking one would wait for all the work that is queued there.

        A dtype or a memory format is refused, since it would suit only some of the fields.
        """
        _refuse_formats(device, *others, *options.values())
        if others and non_blocking is None:
            non_blocking, others = others[0], others[1:]
        if device is None or others or options:
            raise TypeError('Batch.to takes only a device and non_blocking, as batch.to("cuda").')
        if non_blocking is None:
            non_blocking = torch.device(device).type == "cuda"

        def move(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return value.to(device, non_blocking=non_blocking)
            moved = value.to(device)
            return value if moved is None else moved

        return self._changed("to", move)

    def cuda(
        self, device: str | int | torch.device | None = None, non_blocking: bool = True
    ) -> "Batch":
        """As `to`, for that GPU or the current one."""
        return self.to("cuda" if device is None else device, non_blocking=non_blocking)

    def cpu(self) -> "Batch":
        """As `to("cpu")`."""
        return self.to("cpu")

    def pin_memory(self) -> "Batch":
        """A new batch in which the tensors on the CPU are pinned."""
        return self._changed(
            "pin_memory", lambda value: value.pin_memory() if _is_on_cpu(value) else value
        )

    def _changed(self, method: str, change: Callable[[Any], Any]) -> "Batch":
        return type(self)((name, _mapped(value, method, change)) for name, value in self.items())

    def __iter__(self) -> Iterator[str]:
        """The fields' names, as for any dict. Unpacking them is refused, as it is a slip."""
        if not torch.compiler.is_compiling() and _is_unpacking(sys._getframe().f_back):
            raise TypeError(f"A Batch is a dict, so unpacking would give its keys. {_FOR_TUPLES}")
        return super().__iter__()

    def __missing__(self, key: object) -> Any:
        if isinstance(key, int):
            raise KeyError(f"A Batch is a dict, so it has no item {key}. {_FOR_TUPLES}")
        raise KeyError(key)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The batch has no field {name!r}. It has: {', '.join(self)}.")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={_summary(value)}" for name, value in self.items())
        return f"Batch({fields})"


def _refuse_formats(*arguments: object) -> None:
    """Refuse a dtype or a memory format, wherever `Tensor.to` would take one."""
    asked = ", ".join(
        f"{type(argument).__name__}={argument}"
        for argument in arguments
        if isinstance(argument, torch.dtype | torch.memory_format)
    )
    if asked:
        raise TypeError(
            f"Batch.to takes only a device. Give the Dataset {asked}, or write "
            f"batch.images.to({asked})."
        )


def _is_unpacking(frame: FrameType | None) -> bool:
    """Whether the frame is executing `a, b = ...`. Only its bytecode tells that from a loop."""
    if frame is None:
        return False
    names = (dis.opname[code] for code in frame.f_code.co_code[frame.f_lasti :: 2])
    return next(name for name in names if name != "EXTENDED_ARG").startswith("UNPACK_")


def _is_on_cpu(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or value.is_cpu


def _mapped(value: Any, method: str, change: Callable[[Any], Any]) -> Any:
    """A copy of nested containers, with `change` applied to each object that has `method`.

    Frameworks leave the moving to `Batch.to`, so it enters all that they would, such as the
    dataclasses that `collate` may return.
    """
    if callable(getattr(type(value), method, None)):
        return change(value)
    if isinstance(value, list | tuple):
        items = [_mapped(item, method, change) for item in value]
        return getattr(type(value), "_make", type(value))(items)  # A named tuple has `_make`.
    if isinstance(value, Mapping):
        mapped = {key: _mapped(item, method, change) for key, item in value.items()}
        if not hasattr(value, "update"):
            return mapped
        value = copy.copy(value)
        value.update(mapped)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            item = _mapped(getattr(value, field.name), method, change)
            object.__setattr__(value, field.name, item)  # It may be frozen.
    return value


def _summary(value: Any) -> str:
    """Shapes and lengths only: printing a tensor's values would wait for the GPU."""
    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        shape = "nested" if value.is_nested else list(value.shape)
        return f"<{dtype} {shape} on {value.device}>"
    if isinstance(value, list | tuple):
        shown = [_summary(item) for item in value[:_ITEMS_SHOWN]]
        if len(value) > _ITEMS_SHOWN:
            shown.append(f"... {len(value)} in all")
        return f"[{', '.join(shown)}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_summary(item)}' for key, item in value.items())}}}"
    return reprlib.repr(value)
