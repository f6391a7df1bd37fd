"""The fused transform on its own, for images that are already decoded."""

from typing import Any

import numpy as np
import torch

from gpuaug.backends.cpu.backend import CpuBackend
from gpuaug.backends.gpu import in_place
from gpuaug.backends.gpu.backend import check_reach
from gpuaug.backends.gpu.drawing import Drawing
from gpuaug.backends.output import Colours, Output, check_format
from gpuaug.core import arrays, checks, cuda, machine
from gpuaug.core.arrays import Pictures
from gpuaug.core.errors import SettingsError
from gpuaug.core.geometry import Box, Layout, Size
from gpuaug.core.native import Integers
from gpuaug.core.philox import RandomKey
from gpuaug.decode.photos import Arrays
from gpuaug.transforms.plan import Misfit, Plan, Transform


class Augment(torch.nn.Module):
    """Takes a uint8 batch or a list of images of any sizes, and returns [B, 3, H, W],
    or for `Views` a list of those. Another library's images are read by DLPack.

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
        pictures = arrays.images_of(images)
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))

        plan, count = self._plan, len(pictures)
        draw = RandomKey(checks.seed(seed), 0, 0)
        try:
            layout = plan.lay_out(arrays.shapes(pictures), draw, np.arange(count))
        except Misfit as fault:
            raise SettingsError(f"images[{fault.photo}] {fault.problem}. {fault.advice}.") from None
        colours = plan.colours(draw, count)
        first = pictures if isinstance(pictures, torch.Tensor) else pictures[0]
        device = machine.device(self._device or getattr(first, "device", "cpu"))
        sizes = plan.sizes or map(_one_size, layout.sizes.swapaxes(0, 1))
        outputs = [
            Output(size, view.filter, view.gain, view.bias, *self._format, device, view.slots(size))
            for size, view in zip(sizes, plan.views, strict=True)
        ]
        if machine.backend(self._backend, device) == "torch":
            views = _on_host(pictures, layout, colours, outputs)
        else:
            views = _on_device(pictures, layout, colours, outputs)
            if arrays.any_borrowed(images):
                cuda.hold((images, pictures), device)
        return views if plan.listed else views[0]


def _one_size(sizes: Integers) -> Size:
    if (sizes != sizes[0]).any():
        found = set(map(tuple, sizes.tolist()))
        raise SettingsError(
            f"The images come out in several sizes, such as {min(found)} and {max(found)}. "
            "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does."
        )
    return int(sizes[0, 0]), int(sizes[0, 1])


def _on_host(
    pictures: Pictures, layout: Layout, colours: Colours, outputs: list[Output]
) -> list[torch.Tensor]:
    if isinstance(pictures, torch.Tensor):
        images = list(pictures.cpu().numpy())
    else:
        images = [p.cpu().numpy() if isinstance(p, torch.Tensor) else p for p in pictures]
    canvas = CpuBackend(outputs).canvas(len(images), colours, lambda: None)
    canvas.put(layout, Arrays(np.arange(len(images)), images).fill)
    canvas.send([])
    return canvas.finish()[0]


def _on_device(
    pictures: Pictures, layout: Layout, colours: Colours, outputs: list[Output]
) -> list[torch.Tensor]:
    check_reach(layout)
    device, count = outputs[0].device, len(pictures)
    if in_place.is_dense(pictures, device):
        pixels, crops = in_place.locate(*in_place.made_readable(pictures, layout))
    elif isinstance(pictures, list) and in_place.readable(pictures, layout, device):
        pixels, crops = in_place.locate(pictures, layout)
    else:
        pixels, crops = _pack(pictures, layout, device), layout.moved(slice(0, count), 0)[1]
    drawn = torch.from_numpy(np.concatenate(colours, axis=None))
    drawing = Drawing(outputs, count, cuda.send(drawn, device) if len(drawn) else drawn)
    drawing.resize(pixels, cuda.send(torch.from_numpy(crops), device))
    return drawing.finish()


def _pack(pictures: Pictures, layout: Layout, device: torch.device) -> torch.Tensor:
    """Lay the crops end to end on the device. Crops on the host go there in one copy."""
    regions = [Box(*box) for box in layout.regions[list(Box._fields)].tolist()]
    offsets = layout.starts.tolist()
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
