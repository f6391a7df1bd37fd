"""Transform steps, and the plan that fuses a list of them into one pass per view."""

from gpuaug.transforms.plan import Draw, Plan, Transform, Views
from gpuaug.transforms.steps import (
    CenterCrop,
    Normalize,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    Step,
)

__all__ = [
    "CenterCrop",
    "Draw",
    "Normalize",
    "Plan",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "Step",
    "Transform",
    "Views",
]
