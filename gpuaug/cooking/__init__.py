"""The optional layer between a source and the batch: cookers, stores, packing and provenance."""

from gpuaug.cooking.cooker import Cooker
from gpuaug.cooking.loader import Cooking
from gpuaug.cooking.packer import Packer
from gpuaug.cooking.packing import Packing
from gpuaug.cooking.stores import Stores

__all__ = ["Cooker", "Cooking", "Packer", "Packing", "Stores"]
