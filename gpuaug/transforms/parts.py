"""Moved to `gpuaug.transforms.segments`."""

from gpuaug.transforms.segments import Segment as Segment

Part = Segment
