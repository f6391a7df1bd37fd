"""Mask samplers: which patches a model sees and which it predicts."""

from gpuaug.masks.base import Masks, Sampler
from gpuaug.masks.multiblock import MultiBlockMask

__all__ = ["Masks", "MultiBlockMask", "Sampler"]
