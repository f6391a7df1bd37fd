"""Moved to `gpuaug.kernels.jpeg_tables`."""

from gpuaug.kernels.jpeg_tables import STEPS as STEPS
