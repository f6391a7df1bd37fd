"""Moved to `gpuaug.transforms.geometric.resizes`."""

from gpuaug.transforms.geometric.resizes import RandomResizedCrop as RandomResizedCrop
