"""A PyTorch data loader for vision training that decodes and augments on the GPU."""

from gpuaug import pickling
from gpuaug import recipes as recipes
from gpuaug.augment import Augment as Augment
from gpuaug.cooking.cooker import Cooker as Cooker
from gpuaug.cooking.cooker import Packing as Packing
from gpuaug.core.errors import DataError as DataError
from gpuaug.core.errors import Error as Error
from gpuaug.core.errors import SettingsError as SettingsError
from gpuaug.core.values.batch import Batch as Batch
from gpuaug.core.values.layouts import Padded as Padded
from gpuaug.core.values.layouts import Patches as Patches
from gpuaug.dataset.dataset import Dataset as Dataset
from gpuaug.dataset.standins import PlaceholderBatches as PlaceholderBatches
from gpuaug.dataset.standins import SyntheticBatches as SyntheticBatches
from gpuaug.dataset.survey import survey as survey
from gpuaug.dataset.trainer.mixin import TrainerMixin as TrainerMixin
from gpuaug.decode.video.clip import Clip as Clip
from gpuaug.feeds.blends.blend import Blend as Blend
from gpuaug.feeds.blends.blend import Part as Part
from gpuaug.feeds.buckets.bucketed import Bucketed as Bucketed
from gpuaug.feeds.buckets.ratios import aspect_buckets as aspect_buckets
from gpuaug.feeds.formats.opening import open_source as open_source
from gpuaug.feeds.wrappers import Repeated as Repeated
from gpuaug.feeds.wrappers import Subset as Subset
from gpuaug.feeds.wrappers import Weighted as Weighted
from gpuaug.masks.blockwise import BlockwiseMask as BlockwiseMask
from gpuaug.masks.multiblock import MultiBlockMask as MultiBlockMask
from gpuaug.masks.random_patch import RandomPatchMask as RandomPatchMask
from gpuaug.masks.tube import TubeMask as TubeMask
from gpuaug.mixing.mix import Mix as Mix
from gpuaug.pipeline.paired import Paired as Paired
from gpuaug.sources.folders.files import Files as Files
from gpuaug.sources.folders.source import ImageFolder as ImageFolder
from gpuaug.sources.lmdb.source import Lmdb as Lmdb
from gpuaug.sources.memory import InMemory as InMemory
from gpuaug.sources.shards.synthetic import synthetic_shards as synthetic_shards
from gpuaug.targets.boxes import Boxes as Boxes
from gpuaug.targets.label_map import LabelMap as LabelMap
from gpuaug.targets.values import Values as Values
from gpuaug.transforms.colour.blur import GaussianBlur as GaussianBlur
from gpuaug.transforms.colour.containers import RandomApply as RandomApply
from gpuaug.transforms.colour.containers import RandomChoice as RandomChoice
from gpuaug.transforms.colour.jitter import ColorJitter as ColorJitter
from gpuaug.transforms.colour.jitter import Grayscale as Grayscale
from gpuaug.transforms.colour.jitter import RandomGrayscale as RandomGrayscale
from gpuaug.transforms.colour.photometric import (
    RandomPhotometricDistort as RandomPhotometricDistort,
)
from gpuaug.transforms.colour.solarize import RandomSolarize as RandomSolarize
from gpuaug.transforms.erasing import RandomErasing as RandomErasing
from gpuaug.transforms.geometric.bucket import CropToBucket as CropToBucket
from gpuaug.transforms.geometric.budgets import ResizeToArea as ResizeToArea
from gpuaug.transforms.geometric.budgets import ResizeToPatches as ResizeToPatches
from gpuaug.transforms.geometric.crops import CenterCrop as CenterCrop
from gpuaug.transforms.geometric.crops import Pad as Pad
from gpuaug.transforms.geometric.crops import RandomCrop as RandomCrop
from gpuaug.transforms.geometric.detection import RandomIoUCrop as RandomIoUCrop
from gpuaug.transforms.geometric.detection import RandomSizeCrop as RandomSizeCrop
from gpuaug.transforms.geometric.detection import RandomZoomOut as RandomZoomOut
from gpuaug.transforms.geometric.flips import RandomHorizontalFlip as RandomHorizontalFlip
from gpuaug.transforms.geometric.flips import RandomVerticalFlip as RandomVerticalFlip
from gpuaug.transforms.geometric.resizes import RandomResize as RandomResize
from gpuaug.transforms.geometric.resizes import RandomResizedCrop as RandomResizedCrop
from gpuaug.transforms.geometric.resizes import Resize as Resize
from gpuaug.transforms.geometric.scales import RandomShortestSize as RandomShortestSize
from gpuaug.transforms.geometric.scales import ScaleJitter as ScaleJitter
from gpuaug.transforms.normalize import Normalize as Normalize
from gpuaug.transforms.per_image import PerImage as PerImage
from gpuaug.transforms.policies.binned import AutoAugment as AutoAugment
from gpuaug.transforms.policies.binned import RandAugment as RandAugment
from gpuaug.transforms.policies.binned import TrivialAugmentWide as TrivialAugmentWide
from gpuaug.transforms.retouch.affine import RandomAffine as RandomAffine
from gpuaug.transforms.retouch.affine import RandomRotation as RandomRotation
from gpuaug.transforms.retouch.operations import RandomAdjustSharpness as RandomAdjustSharpness
from gpuaug.transforms.retouch.operations import RandomAutocontrast as RandomAutocontrast
from gpuaug.transforms.retouch.operations import RandomEqualize as RandomEqualize
from gpuaug.transforms.retouch.operations import RandomInvert as RandomInvert
from gpuaug.transforms.retouch.operations import RandomPosterize as RandomPosterize
from gpuaug.transforms.to_rgb import ToRGB as ToRGB
from gpuaug.transforms.views import Views as Views

__version__ = "0.1.0"

# The line that imports a class or a function above is all that makes it public.
__all__ = ["recipes"]
__all__ += [name for name, value in list(globals().items()) if callable(value)]

pickling.register({name: globals()[name] for name in __all__})
