"""What a Dataset yields."""

import reprlib
from typing import Any

import torch

_ITEMS_SHOWN = 3


class Batch(dict[str, Any]):
    """One batch: a dict, so training frameworks can move it, whose fields are also attributes.

        for batch in data:
            loss = criterion(model(batch.images), batch["labels"])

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

    Targets, masks, clips and cookers add fields of their own. repr() lists those of a batch.
    """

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
