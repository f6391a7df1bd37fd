"""Moved to `gpuaug.transforms.geometric.crops`."""

from gpuaug.transforms.geometric.crops import Pad as Pad
