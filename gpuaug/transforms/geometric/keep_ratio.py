"""ResizeKeepRatio: the resize with which timm and open_clip cover or fit a size."""

from dataclasses import dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.values.geometry import Size
from gpuaug.transforms.geometric.resizes import ResizeByRule


@dataclass(frozen=True)
class ResizeKeepRatio(ResizeByRule):
    """Just cover `size`, or with a `longest` of 1, just fit in it. Both sides are rounded."""

    size: Size
    longest: float
    interpolation: Any

    splits = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(self, size=checks.size("size", self.size))

    def size_for(self, height: int, width: int) -> Size:
        least, most = sorted([height / self.size[0], width / self.size[1]])
        factor = most * self.longest + least * (1 - self.longest)
        return max(round(height / factor), 1), max(round(width / factor), 1)
