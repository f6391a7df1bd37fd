"""Transform steps, and the plan that fuses a list of them into one pass per view."""

from gpuaug.transforms.plan import Draw, Plan, TooSmall, Transform, Views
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
    "Normalize",
    "Plan",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "Step",
    "TooSmall",
    "Transform",
    "Views",
]
