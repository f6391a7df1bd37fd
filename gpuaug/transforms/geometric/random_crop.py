"""Moved to `gpuaug.transforms.geometric.crops`."""

from gpuaug.transforms.geometric.crops import RandomCrop as RandomCrop
