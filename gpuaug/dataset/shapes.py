"""Refuses the settings that cannot go with a layout or with buckets."""

from collections.abc import Sequence

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Layout, Padded, Patches
from gpuaug.pipeline.arranging import check_fit
from gpuaug.transforms.geometric.base import GeometricStep
from gpuaug.transforms.geometric.budgets import ResizeToArea, ResizeToPatches
from gpuaug.transforms.geometric.resizes import Resize
from gpuaug.transforms.per_image import PerImage
from gpuaug.transforms.plan import Plan, SizeFault
from gpuaug.transforms.step import Step


def check_plan_fits(plan: Plan, layout: Layout) -> None:
    """Refuse a transform whose images the layout cannot hold, as far as it tells without data."""
    if plan.sizes:
        _check_sizes(plan, layout, plan.sizes, "Every image")
    for steps, view in zip(plan.steps, plan.views, strict=True):
        _check_last_resize(next(filter(_may_change_size, reversed(steps)), None), layout)
        if view.channels == 1 and len(set(checks.items(getattr(layout, "fill", 0)))) > 1:
            raise SettingsError(
                "The images have one channel, and Padded has a fill for each of three. Give it "
                "one level."
            )


def _may_change_size(step: Step) -> bool:
    if isinstance(step, GeometricStep):
        return bool(step.filter or step.cuts or step.may_pad(None))
    return isinstance(step, PerImage) and step.moves_pixels


def _check_last_resize(step: Step | None, layout: Layout) -> None:
    """Refuse a view's last word on size, if the layout could hold hardly any of its images."""
    if isinstance(layout, Patches) and isinstance(step, ResizeToPatches | ResizeToArea):
        block = layout.size * layout.merge
        name = "patch_size" if isinstance(step, ResizeToPatches) else "multiple"
        multiple = getattr(step, name)
        if multiple % block:
            raise SettingsError(
                f"{step.name} makes the sides multiples of {multiple}, and Patches needs multiples "
                f"of {block}. Give {step.name} {name}={block}."
            )
        if isinstance(step, ResizeToPatches) and layout.length and not step.max_scale:
            patches = step.max_patches * (multiple // layout.size) ** 2
            if patches > layout.length:
                raise SettingsError(
                    f"{step.name} makes up to {patches:,} patches, and the length of Patches is "
                    f"{layout.length:,}. Give it length={patches}, or lower max_patches."
                )
    if isinstance(layout, Padded) and layout.size and isinstance(step, Resize):
        sides = checks.items(layout.size)
        if step.size is None and (step.max_size or 0) > max(sides):
            raise SettingsError(
                f"Resize makes the longer side {step.max_size}, which Padded's size {layout.size} "
                f"cannot hold. Give it max_size={min(sides)}."
            )


def check_several(image: object, plan: Plan, layout: Layout, *, caches: bool) -> None:
    """Refuse what suits only one image for each sample."""
    several = f"image={image!r} names several images for each sample"
    if not isinstance(layout, Patches):
        raise SettingsError(f"{several}, which needs layout=gpuaug.Patches(...). Or name just one.")
    if caches:
        raise SettingsError(f"{several}, and decoded_cache_size keeps one. Leave that out.")
    if plan.uses_bucket:
        raise SettingsError(f"{several}, and a bucket suits one. Name just one.")


def check_buckets(plan: Plan | None, layout: Layout, buckets: Sequence[Size]) -> None:
    """`buckets` are those of the source, if it is a Bucketed."""
    if not (plan and plan.uses_bucket):
        if buckets:
            raise SettingsError(
                "A Bucketed source needs gpuaug.CropToBucket() in transform, which gives each "
                "image its bucket's size. Add that, or give the source without Bucketed."
            )
        return
    if not buckets:
        raise SettingsError(
            "CropToBucket needs a source with buckets. Give "
            "gpuaug.Bucketed(source, gpuaug.aspect_buckets(512)), with your own size."
        )
    for bucket in buckets:
        if sizes := plan.sizes_in(bucket):
            _check_sizes(plan, layout, sizes, f"In the bucket {bucket}, every image")
        elif not layout:
            raise SettingsError(
                "transform has a view whose size is neither fixed nor its bucket's. End that view "
                "with CropToBucket or a crop, or give the Dataset a layout."
            )


def _check_sizes(plan: Plan, layout: Layout, sizes: Sequence[Size], subject: str) -> None:
    """Refuse sizes that are known without the data, if the steps or the layout cannot take them."""
    for view, size in zip(plan.views, sizes, strict=True):
        view.check_size(size)
        try:
            check_fit(layout, size)
        except SizeFault as fault:
            raise SettingsError(f"{subject} {fault.problem}. {fault.advice}.") from None
