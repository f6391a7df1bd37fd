"""Moved to `gpuaug.transforms.retouch.operations`."""

from gpuaug.transforms.retouch.operations import RandomAdjustSharpness as RandomAdjustSharpness
