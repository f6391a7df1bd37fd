"""Keeps users' pickles loading wherever the code lies.

A pickle names a class by its module, so moving a file would break every checkpoint that holds a
step or a source. Those are therefore pickled by their class's bare name, through `new`. The rest
of this module is the migration of pickles in which a release stored a module's name.
"""

import copyreg
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gpuaug.feeds.blends.blend import _Extent
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.formats.metadataset import Described
from gpuaug.masks.blockwise import PublishedBlockwiseMask
from gpuaug.masks.multiblock import PublishedMultiBlockMask
from gpuaug.masks.tube import PublishedTubeMask
from gpuaug.sources.lmdb.file import open_file
from gpuaug.sources.storage.servers import Servers
from gpuaug.sources.storage.trust import NameOrigin
from gpuaug.transforms.box_steps import BoxStep
from gpuaug.transforms.geometric.choice import GeometricChoice
from gpuaug.transforms.geometric.keep_ratio import ResizeKeepRatio
from gpuaug.transforms.libraries.albumentations import Albumented
from gpuaug.transforms.libraries.transformers import ResizeToEdges, ResizeWithin
from gpuaug.transforms.per_image import Chain, Wrapped
from gpuaug.transforms.policies.timm import TimmPolicy
from gpuaug.transforms.processor import ProcessorStart

# What pickles may name, by the names under which they are stored. `register` adds the public ones.
_STORED: dict[str, Any] = {
    "NameOrigin": NameOrigin,
    "Origin": NameOrigin,
    "Servers": Servers,
    "Albumented": Albumented,
    "BoxStep": BoxStep,
    "Chain": Chain,
    "Described": Described,
    "GeometricChoice": GeometricChoice,
    "ProcessorStart": ProcessorStart,
    "PublishedBlockwiseMask": PublishedBlockwiseMask,
    "PublishedMultiBlockMask": PublishedMultiBlockMask,
    "PublishedTubeMask": PublishedTubeMask,
    "ResizeKeepRatio": ResizeKeepRatio,
    "ResizeToEdges": ResizeToEdges,
    "ResizeWithin": ResizeWithin,
    "ShardSet": ShardSet,
    "TimmPolicy": TimmPolicy,
    "Wrapped": Wrapped,
    "_Extent": _Extent,
    "open_file": open_file,
}

# The modules that released pickles name, and what they take from each where it no longer lies.
_RELEASED = {
    "gpuaug": (
        "Chain PublishedBlockwiseMask PublishedMultiBlockMask PublishedTubeMask TimmPolicy Wrapped"
    ),
    "gpuaug.batch": "Batch",
    "gpuaug.clip": "Clip",
    "gpuaug.cooking.packing": "Packing",
    "gpuaug.geometry": "Filter",
    "gpuaug.sources.blend": "Blend Part",
    "gpuaug.sources.folder": "ImageFolder",
    "gpuaug.sources.lmdb": "Lmdb",
    "gpuaug.sources.lmdb_file": "open_file",
    "gpuaug.sources.shard_set": "ShardSet",
    "gpuaug.sources.storage.trust": "Origin",
    "gpuaug.transforms.colour": (
        "ColorJitter GaussianBlur RandomApply RandomGrayscale RandomSolarize"
    ),
    "gpuaug.transforms.plan": "Views",
    "gpuaug.transforms.recolouring": "Operation Recolouring Slot _Rule",
    "gpuaug.transforms.steps": (
        "CenterCrop Normalize RandomCrop RandomHorizontalFlip RandomResizedCrop "
        "RandomVerticalFlip Resize"
    ),
}


def register(public: Mapping[str, Any]) -> None:
    """Called once, by `gpuaug` when it has imported its public names."""
    _STORED.update(public)
    for kind in _STORED.values():
        if isinstance(kind, type) and not issubclass(kind, Exception):
            copyreg.pickle(kind, _reduce)
    for name in _RELEASED.keys() & sys.modules.keys():
        _add_released_names(sys.modules[name])
    sys.meta_path.append(_ReleasedModules())


def new(name: str, *arguments: Any) -> Any:
    """An object of the class stored as `name`, for pickle to fill. Pickles name this function."""
    kind = _STORED[name]
    return kind.__new__(kind, *arguments)


def _reduce(value: Any) -> tuple[Any, ...]:
    _, (kind, *arguments), *contents = value.__reduce_ex__(2)
    return new, (kind.__name__, *arguments), *contents


class _Discarded:
    """Stands in for the inner parts of an old Augment's plan, of which only the steps are read."""

    def __init__(self, *arguments: object) -> None:
        pass


def _add_released_names(module: ModuleType) -> None:
    for name in _RELEASED[module.__name__].split():
        setattr(module, name, _STORED.get(name, _Discarded))


class _ReleasedModules:
    """Supplies a module that is gone when a released pickle asks for it.

    `pickle.load` and `torch.load` offer no hook but the import system.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _RELEASED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _add_released_names(module)
