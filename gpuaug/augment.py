"""The fused transform on its own, for images that are already decoded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gpuaug import checks, cuda, machine
from gpuaug.arrays import channels_last
from gpuaug.backends import CpuBackend, Output, check_format
from gpuaug.backends.gpu import describe, launch
from gpuaug.errors import SettingsError
from gpuaug.geometry import Box, View, cut
from gpuaug.transforms import Plan, Step


class Augment(torch.nn.Module):
    """Takes a uint8 batch or a list of images of any sizes, and returns [B, 3, H, W].

    The result is on `device`, or else where the first image is.
    """

    def __init__(
        self,
        transform: Step | Sequence[Step],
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
        return "\n".join(map(repr, self._plan.steps))

    def forward(self, images: Any, *, seed: int | None = None) -> torch.Tensor:
        """Without `seed`, each call takes one from torch's generator, as torchvision's steps do."""
        run = self._run
        if torch.compiler.is_compiling():
            run = torch.compiler.disable(run)  # type: ignore[no-untyped-call]
        return run(images, seed)

    def _run(self, images: Any, seed: int | None) -> torch.Tensor:
        listed = isinstance(images, list | tuple)
        if not (listed or getattr(images, "ndim", 0) == 4) or not len(images):
            found = list(images.shape) if hasattr(images, "shape") else f"{images!r:.40}"
            raise SettingsError(f"Augment takes [B, 3, H, W] or a list of images, not {found}.")
        pictures = [channels_last(image, f"images[{i}]") for i, image in enumerate(images)]
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))

        plan = self._plan
        draws = plan.draw(checks.seed(seed), 0, range(len(pictures)))
        views = [plan.view(p.shape, d) for p, d in zip(pictures, draws, strict=True)]
        if len(sizes := {view.size for view in views}) > 1:
            raise SettingsError(
                f"The images come out in several sizes, such as {min(sizes)} and {max(sizes)}. "
                "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does."
            )
        device = machine.device(self._device or getattr(pictures[0], "device", "cpu"))
        output = Output(views[0].size, plan.filter, plan.gain, plan.bias, *self._format, device)
        if machine.backend(self._backend, device) == "torch":
            return _on_host(pictures, views, output)
        return _on_device(None if listed else images, pictures, views, output)


def _on_host(pictures: list[Any], views: list[View], output: Output) -> torch.Tensor:
    canvas = CpuBackend(output).canvas(len(views), lambda: None)
    for row, (picture, view) in enumerate(zip(pictures, views, strict=True)):
        pixels = picture.cpu().numpy() if isinstance(picture, torch.Tensor) else picture
        region = canvas.region(view)
        canvas.put(row, view, region, cut(pixels, region))
    canvas.send([])
    return canvas.finish()[0]


def _on_device(batch: Any, pictures: list[Any], views: list[View], output: Output) -> torch.Tensor:
    regions = [view.footprint(output.filter) for view in views]
    height, width, _ = pictures[0].shape
    whole = isinstance(batch, torch.Tensor) and batch.shape[1:] == (3, height, width)
    if whole and batch.device == output.device and all(r.clip(height, width) == r for r in regions):
        # The kernel reads the crops where they lie. A channels-last batch is not even copied.
        pixels = batch.permute(0, 2, 3, 1).contiguous()
        offsets = [3 * ((i * height + r.top) * width + r.left) for i, r in enumerate(regions)]
        strides = [3 * width] * len(regions)
    else:
        offsets = np.cumsum([0, *(3 * r.height * r.width for r in regions)]).tolist()
        strides = [3 * region.width for region in regions]
        pixels = _pack(pictures, regions, offsets, output.device)
    crops = enumerate(map(describe, views, regions, strides))
    table = np.array([(row, offsets[row], *crop) for row, crop in crops], np.float64)
    images = output.allocate(len(views))
    launch(output, pixels, cuda.send(torch.from_numpy(table), output.device), images)
    return images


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
