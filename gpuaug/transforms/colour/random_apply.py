"""Moved to `gpuaug.transforms.colour.containers`."""

from gpuaug.transforms.colour.containers import RandomApply as RandomApply
