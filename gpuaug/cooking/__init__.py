"""The optional layer between a source and the batch: cookers, stores, packing and provenance."""

from gpuaug.cooking.kitchen import Kitchen
from gpuaug.cooking.pantry import Pantry
from gpuaug.cooking.settings import Cooker, Packing

__all__ = ["Cooker", "Kitchen", "Packing", "Pantry"]
