"""Backends turn ragged uint8 crops into a batch of images: Triton on a GPU, or torch on the CPU."""

from gpuaug.backends.base import Backend, Canvas, Output, check_format
from gpuaug.backends.cpu import CpuBackend
from gpuaug.backends.gpu import TritonBackend

__all__ = ["Backend", "Canvas", "CpuBackend", "Output", "TritonBackend", "check_format"]
