"""Tar shards in, augmented batches with I-JEPA masks out."""

from gpuaug.augment import Augment
from gpuaug.batch import Batch
from gpuaug.dataset import Dataset
from gpuaug.errors import DataError, Error, SettingsError
from gpuaug.masks import BlockwiseMask, MultiBlockMask, RandomPatchMask, TubeMask
from gpuaug.sources import ImageFolder, InMemory, Lmdb, synthetic_shards
from gpuaug.standins import PlaceholderBatches, SyntheticBatches
from gpuaug.transforms import (
    CenterCrop,
    Normalize,
    RandomHorizontalFlip,
    RandomResizedCrop,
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
    "BlockwiseMask",
    "CenterCrop",
    "ColorJitter",
    "DataError",
    "Dataset",
    "Error",
    "GaussianBlur",
    "ImageFolder",
    "InMemory",
    "Lmdb",
    "MultiBlockMask",
    "Normalize",
    "PlaceholderBatches",
    "RandomApply",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomPatchMask",
    "RandomResizedCrop",
    "RandomSolarize",
    "Resize",
    "SettingsError",
    "SyntheticBatches",
    "TubeMask",
    "Views",
    "synthetic_shards",
]
