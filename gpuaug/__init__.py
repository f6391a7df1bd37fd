"""Tar shards in, augmented batches with I-JEPA masks out."""

from gpuaug import recipes
from gpuaug.augment import Augment
from gpuaug.batch import Batch
from gpuaug.clip import Clip
from gpuaug.cooking import Cooker, Packing
from gpuaug.dataset import Dataset
from gpuaug.errors import DataError, Error, SettingsError
from gpuaug.formats import open_source
from gpuaug.masks import BlockwiseMask, MultiBlockMask, RandomPatchMask, TubeMask
from gpuaug.sources import Blend, ImageFolder, InMemory, Lmdb, Part, synthetic_shards
from gpuaug.standins import PlaceholderBatches, SyntheticBatches
from gpuaug.transforms import (
    CenterCrop,
    Normalize,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
    Views,
)
from gpuaug.transforms.colour import (
    ColorJitter,
    GaussianBlur,
    RandomApply,
    RandomGrayscale,
    RandomSolarize,
)

__version__ = "0.1.0"

__all__ = [
    "Augment",
    "Batch",
    "Blend",
    "BlockwiseMask",
    "CenterCrop",
    "Clip",
    "ColorJitter",
    "Cooker",
    "DataError",
    "Dataset",
    "Error",
    "GaussianBlur",
    "ImageFolder",
    "InMemory",
    "Lmdb",
    "MultiBlockMask",
    "Normalize",
    "Packing",
    "Part",
    "PlaceholderBatches",
    "RandomApply",
    "RandomCrop",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomPatchMask",
    "RandomResizedCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "SettingsError",
    "SyntheticBatches",
    "TubeMask",
    "Views",
    "open_source",
    "recipes",
    "synthetic_shards",
]
