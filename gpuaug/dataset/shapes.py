"""Refuses the settings that cannot go with a layout or with buckets."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Patches
from gpuaug.pipeline.arranging import check_fit
from gpuaug.transforms.plan import SizeFault

if TYPE_CHECKING:
    from gpuaug.dataset.wiring import Settings


def check_layout_company(settings: "Settings") -> None:
    layout = settings.rendering.layout
    if layout and settings.batch_steps:
        name = "masks" if settings.masks else "mix"
        raise SettingsError(
            f"{name} needs one size for a whole batch, and with a layout each image has its own. "
            "Leave out layout, and use a fixed size, or Bucketed with CropToBucket."
        )
    if settings.plan and settings.plan.sizes:
        _check_sizes(settings, settings.plan.sizes, "Every image")
    if not settings.members.several:
        return
    several = f"image={settings.image!r} names several images for each sample"
    if not isinstance(layout, Patches):
        raise SettingsError(f"{several}, which needs layout=gpuaug.Patches(...). Or name just one.")
    if settings.decoding.decoded_cache_size:
        raise SettingsError(f"{several}, and decoded_cache_size keeps one. Leave that out.")
    if settings.plan and settings.plan.uses_bucket:
        raise SettingsError(f"{several}, and a bucket suits one. Name just one.")


def check_buckets(settings: "Settings", buckets: Sequence[Size]) -> None:
    """`buckets` are those of the source, if it is a Bucketed."""
    plan = settings.plan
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
            _check_sizes(settings, sizes, f"In the bucket {bucket}, every image")
        elif not settings.rendering.layout:
            raise SettingsError(
                "transform has a view whose size is neither fixed nor its bucket's. End that view "
                "with CropToBucket or a crop, or give the Dataset a layout."
            )


def _check_sizes(settings: "Settings", sizes: Sequence[Size], subject: str) -> None:
    """Refuse sizes that are known without the data, if the steps or the layout cannot take them."""
    assert settings.plan
    for view, size in zip(settings.plan.views, sizes, strict=True):
        view.check_size(size)
        try:
            check_fit(settings.rendering.layout, np.array([size]))
        except SizeFault as fault:
            raise SettingsError(f"{subject} {fault.problem}. {fault.advice}.") from None
