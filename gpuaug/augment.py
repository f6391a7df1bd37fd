"""The fused transform on its own, for images that are already decoded."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from gpuaug.backends.cpu.backend import CpuBackend
from gpuaug.backends.gpu import in_place
from gpuaug.backends.gpu.backend import unshared_canvas
from gpuaug.backends.output import Colours, Output, check_format
from gpuaug.core import checks
from gpuaug.core.errors import Error, Fault, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.system import cuda, machine
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.geometry import Geometry, Size
from gpuaug.core.values.layouts import Arrangement, Layout, arrange, check_layout
from gpuaug.decode.base import Images
from gpuaug.decode.photos import Arrays
from gpuaug.pipeline.arranging import check_fit, check_padding, cut_into_list, masks_of
from gpuaug.pipeline.host_work import HostWork, check_steps_take
from gpuaug.pipeline.rendering import outputs_of
from gpuaug.pixels import arrays
from gpuaug.pixels.arrays import Pictures
from gpuaug.transforms.libraries import albumentations
from gpuaug.transforms.per_image import PerImage
from gpuaug.transforms.plan import Plan, SizeFault, Transform
from gpuaug.transforms.processor import layout_for
from gpuaug.transforms.step import Step
from gpuaug.transforms.views import Views

_PICKLE_VERSION = 2  # It adds the layout. Without one the format is 1, which older releases read.

_Placed = tuple[Geometry, Images]


class _Drawn(NamedTuple):
    """One for each view. There are arrangements only with a layout."""

    colours: Colours
    outputs: list[Output]
    arrangements: list[Arrangement] | None


class _AugmentSettings(NamedTuple):
    transform: Transform  # The user's own, which may be changed in place.
    outline: Any  # Its `_outline` when the plan was made.
    plan: Plan
    host_work: HostWork | None
    device: torch.device | None
    dtype: torch.dtype
    memory_format: torch.memory_format
    backend: str
    asked_layout: Layout
    layout: Layout  # That, or a processor's.


class Augment(torch.nn.Module):
    """The fused transform as a module, for images that are already decoded.

        augment = gpuaug.Augment([gpuaug.RandomResizedCrop(224), gpuaug.Normalize()], device="cuda")
        images = augment(uint8_batch)  # [B, 3, 224, 224]

    It takes a uint8 batch, or a list of tensors, arrays or Pillow images of any sizes. Another
    library's images are read by DLPack. It returns [B, 3, H, W], or for `Views` a list of those.
    Each image draws its own random numbers.

    With a `layout`, images may come out in different sizes. It then returns a `Batch` with what a
    Dataset's has for that layout: `images`, `sizes`, and the masks and coordinates.

    Args:
        transform: A step, a list of steps, `Views`, a pipeline of torchvision's, or an image
            processor of Hugging Face's, which sets the layout.
        device: Where the result goes. By default, where the first image is.
        dtype: torch.float32, torch.float16, torch.bfloat16, or torch.uint8 for levels up to 255.
        memory_format: torch.contiguous_format or torch.channels_last.
        layout: "list", `Padded` or `Patches`: how images of different sizes make a batch.
        backend: "triton", "cpu", or "auto" for Triton wherever it can run on the device.
    """

    def __init__(
        self,
        transform: Transform,
        *,
        device: str | int | torch.device | None = None,
        dtype: torch.dtype = torch.float32,
        memory_format: torch.memory_format = torch.contiguous_format,
        layout: Layout = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self._configure(transform, device, dtype, memory_format, backend, layout)

    def _configure(
        self,
        transform: Transform,
        device: str | int | torch.device | None,
        dtype: torch.dtype,
        memory_format: torch.memory_format,
        backend: str,
        asked_layout: Layout,
    ) -> None:
        check_layout(asked_layout)
        plan = Plan(transform, as_levels=dtype == torch.uint8)
        layout = layout_for(plan.steps, asked_layout)
        check_format(dtype, memory_format, layout=layout)
        _check_plan(plan, layout)
        self._settings = _AugmentSettings(
            transform=transform,
            outline=_outline(transform),
            plan=plan,
            host_work=HostWork(plan) if plan.has_host_segments else None,
            device=None if device is None else machine.parse_device(device),
            dtype=dtype,
            memory_format=memory_format,
            backend=checks.choice("backend", backend, machine.BACKENDS),
            asked_layout=asked_layout,
            layout=layout,
        )

    def _current(self) -> _AugmentSettings:
        """The settings, planned anew if the transform has been changed in place."""
        old = self._settings
        if _outline(old.transform) != old.outline:
            unchanged = old.device, old.dtype, old.memory_format, old.backend, old.asked_layout
            self._configure(old.transform, *unchanged)
        return self._settings

    def extra_repr(self) -> str:
        settings = self._current()
        lines = [repr(settings.plan.description)]
        if settings.device is not None:
            lines.append(f"device={str(settings.device)!r}")
        if settings.dtype != torch.float32:
            lines.append(f"dtype={settings.dtype}")
        if settings.memory_format != torch.contiguous_format:
            lines.append(f"memory_format={settings.memory_format}")
        if settings.layout:
            lines.append(f"layout={settings.layout!r}")
        if settings.backend != "auto":
            lines.append(f"backend={settings.backend!r}")
        return ",\n".join(lines)

    def __getstate__(self) -> dict[str, Any]:
        """A state of public classes and plain values, so saved models outlive the internals."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        settings = self._current()
        del state["_settings"]
        state["gpuaug"] = {
            "version": _PICKLE_VERSION if settings.layout else 1,
            "transform": settings.plan.description,
            "device": None if settings.device is None else str(settings.device),
            "dtype": str(settings.dtype).removeprefix("torch."),
            "memory_format": str(settings.memory_format).removeprefix("torch."),
            "backend": settings.backend,
            "layout": settings.layout,
        }
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "gpuaug" in state:
            saved = state.pop("gpuaug")
            if saved["version"] > _PICKLE_VERSION:
                raise Error(
                    f"This Augment was pickled in format {saved['version']}, and this gpuaug reads "
                    f"formats up to {_PICKLE_VERSION}. Update gpuaug."
                )
            transform = saved["transform"]
            device = saved["device"]
            dtype = getattr(torch, saved["dtype"])
            memory_format = getattr(torch, saved["memory_format"])
            backend = saved["backend"]
            layout = saved.get("layout")
        else:  # From before the format had a version. Of its plan, only the steps are read.
            plan = state.pop("_plan")
            views = [list(view.steps) for view in plan.views]
            transform = Views(*views) if plan.listed else views[0]
            device = state.pop("_device")
            dtype, memory_format = state.pop("_format")
            backend = state.pop("_backend")
            layout = None
        backend = "cpu" if backend == "torch" else backend  # Its name in released pickles.
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._configure(transform, device, dtype, memory_format, backend, layout)

    def forward(self, images: Any, *, seed: int | None = None) -> Any:
        """Without `seed`, each call takes one from torch's generator, as torchvision's steps do."""
        run = self._run
        if torch.compiler.is_compiling():
            run = torch.compiler.disable(run)  # type: ignore[no-untyped-call]
        return run(images, seed)

    def _run(self, images: Any, seed: int | None) -> Any:
        pictures = arrays.images_of(images, self._current().plan.converter)
        if seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))

        settings = self._settings
        plan = settings.plan
        key = RandomKey(checks.seed(seed), epoch=0, first=0)
        first = pictures if isinstance(pictures, torch.Tensor) else pictures[0]
        device = machine.device(settings.device or getattr(first, "device", "cpu"))
        on_cpu = machine.backend(settings.backend, device) == "cpu"
        if settings.host_work:
            groups = _work_on_host(settings.host_work, pictures, key)
            sizes = np.concatenate([geometry.sizes for geometry, _ in groups])
            drawn = self._draw(sizes, key, device)
            views = _from_host(groups, on_cpu, *drawn)
        else:
            geometry = _draw_geometry(plan, pictures, key)
            drawn = self._draw(geometry.sizes, key, device)
            if on_cpu or in_place.need_upload(pictures, device):
                views = _from_host([(geometry, _host_images(pictures))], on_cpu, *drawn)
            else:
                views = in_place.transform(pictures, geometry, *drawn)
                if arrays.any_borrowed(images):
                    cuda.hold((images, pictures), device)
        if drawn.arrangements:
            return _batch_of(views, drawn.arrangements, plan.listed)
        return views if plan.listed else views[0]

    def _draw(self, found: Integers, key: RandomKey, device: torch.device) -> _Drawn:
        """What the backend needs for images that come out in the sizes of a `Geometry`."""
        settings = self._settings
        plan = settings.plan
        fixed: Sequence[Size | None]
        if settings.layout:
            arrangements = _arrange(settings, found)
            colours = plan.colours(key, len(found), [each.sizes for each in arrangements])
            fixed = [None] * len(plan.views)
        else:
            arrangements = None
            fixed = sizes = plan.sizes or [_one_size(view) for view in found.swapaxes(0, 1)]
            colours = plan.colours(key, len(found), sizes)
        outputs = outputs_of(
            plan,
            fixed,
            dtype=settings.dtype,
            memory_format=settings.memory_format,
            device=device,
            layout=settings.layout,
        )
        return _Drawn(colours, outputs, arrangements)


def _check_plan(plan: Plan, layout: Layout) -> None:
    """Refuse steps that only a Dataset can serve, and a fixed size that the layout cannot hold."""
    if plan.uses_bucket:
        raise SettingsError(
            "CropToBucket takes its size from a Dataset's Bucketed source. In Augment, give the "
            "size itself, as Resize(512) with CenterCrop(512) does."
        )
    if plan.needs_boxes:
        raise SettingsError(
            "RandomIoUCrop chooses its crop by a sample's boxes, and Augment takes only images. "
            "Use a Dataset with a Boxes target, or RandomResizedCrop."
        )
    if layout and plan.sizes:
        try:
            for size in plan.sizes:
                check_fit(layout, size)
        except SizeFault as fault:
            raise SettingsError(f"Every image {fault.problem}. {fault.advice}.") from None


def _arrange(settings: _AugmentSettings, found: Integers) -> list[Arrangement]:
    """Each view's arrangement, once its images are known to suit its steps and the layout."""
    arrangements = []
    for view, sizes in zip(settings.plan.views, found.swapaxes(0, 1), strict=True):
        try:
            for row, (height, width) in enumerate(sizes.tolist()):
                check_fit(settings.layout, (height, width), row)
                if view.colour:
                    check_steps_take(view, (height, width), row)
        except SizeFault as fault:
            raise _refusal(fault.photo, fault) from None
        arrangement = arrange(settings.layout, sizes.copy(), view.channels)
        count = int(arrangement.starts[-1]) * settings.dtype.itemsize
        check_padding(arrangement, count, [f"images[{row}]" for row in range(len(sizes))])
        checks.check_batch_bytes("The images", count)
        arrangements.append(arrangement)
    return arrangements


def _batch_of(views: list[torch.Tensor], arrangements: list[Arrangement], listed: bool) -> Batch:
    fields = [
        {
            "images": cut_into_list(images, each) if each.layout == "list" else images,
            "sizes": torch.from_numpy(each.sizes),
            **{name: cuda.send(mask, images.device) for name, mask in masks_of(each).items()},
        }
        for images, each in zip(views, arrangements, strict=True)
    ]
    return Batch(
        {name: [own[name] for own in fields] for name in fields[0]} if listed else fields[0]
    )


def _outline(transform: Any) -> Any:
    """A value that changes with the transform, and is quick enough to make at every call."""
    if isinstance(transform, Views):
        return _outline(transform.given)
    if isinstance(transform, list | tuple):
        return list(map(_outline, transform))
    if isinstance(transform, Step):  # A plan calls a function itself, but copies such a pipeline.
        is_copied = isinstance(transform, PerImage) and albumentations.owns(transform.function)
        return (transform, repr(transform)) if is_copied else transform
    try:
        return repr(transform)
    except AttributeError:  # As for an object that an older release of its library has pickled.
        return transform, _outline(getattr(transform, "transforms", ()))


def _draw_geometry(plan: Plan, pictures: Pictures, key: RandomKey) -> Geometry:
    try:
        return plan.draw_geometry(arrays.shapes(pictures), key, np.arange(len(pictures)))
    except SizeFault as fault:
        raise _refusal(fault.photo, fault) from None


def _work_on_host(work: HostWork, pictures: Pictures, key: RandomKey) -> list[_Placed]:
    images = _host_images(pictures)
    worked: list[_Placed] = []
    for row in range(len(pictures)):
        try:
            worked.append(work.run(images, row, key, row))
        except Fault as fault:
            raise _refusal(row, fault) from fault.__cause__
    return worked


def _refusal(row: int, fault: Fault) -> SettingsError:
    return SettingsError(f"images[{row}] {fault.problem}. {fault.advice}.")


def _one_size(sizes: Integers) -> Size:
    if (sizes != sizes[0]).any():
        found = set(map(tuple, sizes.tolist()))
        raise SettingsError(
            f"The images come out in several sizes, such as {min(found)} and {max(found)}. "
            "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does, or "
            'give Augment a layout, such as layout="list".'
        )
    return int(sizes[0, 0]), int(sizes[0, 1])


def _host_images(pictures: Pictures) -> Images:
    if isinstance(pictures, torch.Tensor):
        images = list(pictures.cpu().numpy())
    else:
        images = [p.cpu().numpy() if isinstance(p, torch.Tensor) else p for p in pictures]
    return Arrays(np.arange(len(images)), images)


def _from_host(
    groups: list[_Placed],
    on_cpu: bool,
    colours: Colours,
    outputs: list[Output],
    arrangements: list[Arrangement] | None,
) -> list[torch.Tensor]:
    """Each view's images, by the way that a Dataset's decoded photos take."""
    rows = len(colours[0])
    if on_cpu:
        canvas = CpuBackend(outputs).canvas(rows, colours, lambda: None, False, arrangements)
    else:
        pixel_bytes = sum(int(geometry.starts[-1]) for geometry, _ in groups)
        canvas = unshared_canvas(outputs, rows, colours, pixel_bytes, arrangements)
    for geometry, images in groups:
        canvas.put(geometry, images.fill)
    canvas.send([0] * rows)
    return canvas.finish()[0]
