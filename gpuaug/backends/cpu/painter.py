"""Moved to `gpuaug.backends.cpu.backend`."""

from gpuaug.backends.cpu.backend import CpuPass as CpuPass

Painter = CpuPass
