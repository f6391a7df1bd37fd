"""Tar shards in, augmented batches with I-JEPA masks out."""

from gpuaug import pickling, recipes
from gpuaug.augment import Augment
from gpuaug.cooking.cooker import Cooker
from gpuaug.cooking.settings import Packing
from gpuaug.core.batch import Batch
from gpuaug.core.errors import DataError, Error, SettingsError
from gpuaug.dataset.dataset import Dataset
from gpuaug.dataset.standins import PlaceholderBatches, SyntheticBatches
from gpuaug.decode.video.clip import Clip
from gpuaug.feeds.blends.blend import Blend, Part
from gpuaug.feeds.formats.opening import open_source
from gpuaug.masks.blockwise import BlockwiseMask
from gpuaug.masks.multiblock import MultiBlockMask
from gpuaug.masks.random_patch import RandomPatchMask
from gpuaug.masks.tube import TubeMask
from gpuaug.sources.folders.source import ImageFolder
from gpuaug.sources.lmdb.source import Lmdb
from gpuaug.sources.memory import InMemory
from gpuaug.sources.shards.synthetic import synthetic_shards
from gpuaug.transforms.colour.blur import GaussianBlur
from gpuaug.transforms.colour.grayscale import RandomGrayscale
from gpuaug.transforms.colour.jitter import ColorJitter
from gpuaug.transforms.colour.random_apply import RandomApply
from gpuaug.transforms.colour.solarize import RandomSolarize
from gpuaug.transforms.geometric.center_crop import CenterCrop
from gpuaug.transforms.geometric.flips import RandomHorizontalFlip, RandomVerticalFlip
from gpuaug.transforms.geometric.random_crop import RandomCrop
from gpuaug.transforms.geometric.random_resized_crop import RandomResizedCrop
from gpuaug.transforms.geometric.resize import Resize
from gpuaug.transforms.normalize import Normalize
from gpuaug.transforms.views import Views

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

pickling.install(__name__)
