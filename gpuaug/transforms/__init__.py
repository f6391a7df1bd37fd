"""Transform steps, and the plan that fuses a list of them into one view per photo."""

from gpuaug.transforms.plan import Plan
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
    "Normalize",
    "Plan",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
    "Step",
]
