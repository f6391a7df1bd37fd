"""Transform steps, and the plan that fuses a list of them into one pass per view."""

from gpuaug.transforms.plan import Draw, Misfit, Plan, Transform, Views
from gpuaug.transforms.steps import (
    CenterCrop,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    Step,
)

__all__ = [
    "CenterCrop",
    "Draw",
    "Misfit",
    "Normalize",
    "Plan",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "Step",
    "Transform",
    "Views",
]
