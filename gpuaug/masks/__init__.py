"""Mask samplers: which patches a model sees and which it predicts."""

from gpuaug.masks.base import Masks, Sampler
from gpuaug.masks.blockwise import BlockwiseMask
from gpuaug.masks.multiblock import MultiBlockMask
from gpuaug.masks.random_patch import RandomPatchMask
from gpuaug.masks.tube import TubeMask

__all__ = ["BlockwiseMask", "Masks", "MultiBlockMask", "RandomPatchMask", "Sampler", "TubeMask"]
