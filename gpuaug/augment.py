"""The fused transform on its own, for images that are already decoded."""

from typing import Any

import numpy as np
import torch

from gpuaug import checks, cuda, machine
from gpuaug.arrays import channels_last
from gpuaug.backends import CpuBackend, Output, check_format
from gpuaug.backends.base import Colours
from gpuaug.backends.gpu import MAX_REGION_BYTES, Drawing, check_reach
from gpuaug.decode.photos import Arrays
from gpuaug.errors import SettingsError
from gpuaug.geometry import OFFSET, STRIDE, Box, Layout, Size, shapes_of
from gpuaug.native import Integers
from gpuaug.transforms import Draw, Plan, Transform


class Augment(torch.nn.Module):
    """Takes a uint8 batch or a list of images of any sizes, and returns [B, 3, H, W],
    or for `Views` a list of those.

    The result is on `device`, or else where the first image is.
    """

    def __init__(
        self,
        transform: Transform,
        *,
        device: str | int | torch.device | None = None,
        dtype: torch.dtype = torch.float32,
        memory_format: torch.memory_format = torch.contiguous_format,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_format(dtype, memory_format)
        self._plan = Plan(transform)
        self._device = None if device is None else machine.parse_device(device)
        self._format = dtype, memory_format
        self._backend = checks.choice("backend", backend, machine.BACKENDS)

    def extra_repr(self) -> str:
        return "\n".join(repr(step) for view in self._plan.views for step in view.steps)

    def forward(self, images: Any, *, seed: int | None = None) -> Any:
        """Without `seed`, each call takes one from torch's generator, as torchvision's steps do."""
        run = self._run
        if torch.compiler.is_compiling():
            run = torch.compiler.disable(run)  # type: ignore[no-untyped-call]
        return run(images, seed)

    def _run(self, images: Any, seed: int | None) -> Any:
        listed = isinstance(images, list | tuple)
        if not (listed or getattr(images, "ndim", 0) == 4) or not len(images):
            found = list(images.shape) if hasattr(images, "shape") else f"{images!r:.40}"
            raise SettingsError(f"Augment takes [B, 3, H, W] or a list of images, not {found}.")
        pictures = [channels_last(image, f"images[{i}]") for i, image in enumerate(images)]
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))

        plan, count = self._plan, len(pictures)
        shapes = shapes_of([picture.shape[:2] for picture in pictures])
        draw = Draw(checks.seed(seed), 0, 0)
        layout, colours = plan.lay_out(shapes, draw, np.arange(count)), plan.colours(draw, count)
        device = machine.device(self._device or getattr(pictures[0], "device", "cpu"))
        outputs = [
            Output(size, view.filter, view.gain, view.bias, *self._format, device, view.slots(size))
            for size, view in zip(
                map(_one_size, layout.sizes.swapaxes(0, 1)), plan.views, strict=True
            )
        ]
        if machine.backend(self._backend, device) == "torch":
            views = _on_host(pictures, layout, colours, outputs)
        else:
            views = _on_device(None if listed else images, pictures, layout, colours, outputs)
        return views if plan.listed else views[0]


def _one_size(sizes: Integers) -> Size:
    found = {(height, width) for height, width in sizes.tolist()}
    if len(found) > 1:
        raise SettingsError(
            f"The images come out in several sizes, such as {min(found)} and {max(found)}. "
            "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does."
        )
    return found.pop()


def _on_host(
    pictures: list[Any], layout: Layout, colours: Colours, outputs: list[Output]
) -> list[torch.Tensor]:
    arrays = [p.cpu().numpy() if isinstance(p, torch.Tensor) else p for p in pictures]
    canvas = CpuBackend(outputs).canvas(len(arrays), colours, lambda: None)
    canvas.put(layout, Arrays(np.arange(len(arrays)), arrays).fill)
    canvas.send([])
    return canvas.finish()[0]


def _on_device(
    batch: Any, pictures: list[Any], layout: Layout, colours: Colours, outputs: list[Output]
) -> list[torch.Tensor]:
    check_reach(layout)
    device, (height, width, _) = outputs[0].device, pictures[0].shape
    regions = [Box(*region) for region in layout.regions[:, :4].tolist()]
    starts, crops = layout.moved(slice(0, len(regions)), 0)
    whole = isinstance(batch, torch.Tensor) and batch.shape[1:] == (3, height, width)
    near = whole and batch.device == device and 3 * height * width <= MAX_REGION_BYTES
    if near and all(region.clip(height, width) == region for region in regions):
        # The kernel reads the crops where they lie. A channels-last batch is not even copied.
        pixels = batch.permute(0, 2, 3, 1).contiguous()
        down, across = np.divmod(crops[..., OFFSET] - starts, crops[..., STRIDE])
        top = np.arange(len(regions)) * height + layout.regions[:, 0] + down
        crops[..., OFFSET] = 3 * (top * width + layout.regions[:, 1]) + across
        crops[..., STRIDE] = 3 * width
    else:
        pixels = _pack(pictures, regions, layout.starts.tolist(), device)
    drawn = torch.from_numpy(np.concatenate(colours, axis=None))
    drawing = Drawing(outputs, len(regions), cuda.send(drawn, device) if len(drawn) else drawn)
    drawing.resize(pixels, cuda.send(torch.from_numpy(crops), device))
    return drawing.finish()


def _pack(
    pictures: list[Any], regions: list[Box], offsets: list[int], device: torch.device
) -> torch.Tensor:
    """Lay the crops end to end on the device. Crops on the host go there in one copy."""
    shape = (offsets[-1],)
    on_host = all(str(picture.device) == "cpu" for picture in pictures)
    packed = (cuda.host_empty if on_host else torch.empty)(shape, dtype=torch.uint8, device=device)
    for picture, region, start, end in zip(pictures, regions, offsets, offsets[1:], strict=False):
        target = packed[start:end].view(region.height, region.width, 3)
        inside = region.clip(*picture.shape[:2])
        if inside != region:
            target.zero_()
        part = picture[inside.slices]
        source = part if isinstance(part, torch.Tensor) else torch.from_numpy(part.copy())
        target[inside.within(region).slices] = source
    return cuda.send(packed, device) if on_host else packed
