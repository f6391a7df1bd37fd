"""Moved to `gpuaug.transforms.retouch.operations`."""

from gpuaug.transforms.retouch.operations import RandomAutocontrast as RandomAutocontrast
from gpuaug.transforms.retouch.operations import RandomEqualize as RandomEqualize
