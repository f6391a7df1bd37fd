"""Moved to `gpuaug.transforms.retouch.operations`."""

from gpuaug.transforms.retouch.operations import RandomInvert as RandomInvert
from gpuaug.transforms.retouch.operations import RandomPosterize as RandomPosterize
