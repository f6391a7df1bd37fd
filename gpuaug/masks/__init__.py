"""Mask samplers: which patches a model sees and which it predicts."""

from gpuaug.masks.multiblock import MultiBlockMask
from gpuaug.masks.multiblock_sampler import BlockSampler

__all__ = ["BlockSampler", "MultiBlockMask"]
