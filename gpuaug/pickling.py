"""Keeps pickles loading wherever the code lies: public names are saved under `gpuaug` itself, and
the module names in older pickles still resolve. The price is that inspect.getsource looks for a
public class in the wrong file.
"""

import sys
from types import ModuleType

from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.masks.blockwise import PublishedBlockwiseMask
from gpuaug.masks.multiblock import PublishedMultiBlockMask
from gpuaug.masks.tube import PublishedTubeMask
from gpuaug.sources.lmdb.file import open_file
from gpuaug.transforms.per_image import Chain, Wrapped
from gpuaug.transforms.policies.timm import TimmPolicy

# Users hold these, as what `published()` returns or timm's policies become, and never name them.
_UNLISTED = (
    PublishedBlockwiseMask,
    PublishedMultiBlockMask,
    PublishedTubeMask,
    TimmPolicy,
    Wrapped,
    Chain,
)
# Old pickles hold these inside a Blend from `open_source`, and inside an Lmdb.
_INNER = {"ShardSet": ShardSet, "open_file": open_file}

_GEOMETRY = (
    "CenterCrop Normalize RandomCrop RandomHorizontalFlip RandomResizedCrop RandomVerticalFlip "
    "Resize"
)
# Under gpuaug, the modules of commit e95ce0b, and the names that pickles or imports take from each.
_OLD_MODULES = {
    "batch": "Batch",
    "clip": "Clip",
    "cooking": "Cooker Packing",
    "cooking.cooker": "Cooker",
    "cooking.packing": "Packing",
    "dataset": "Dataset",
    "errors": "DataError Error SettingsError",
    "formats": "open_source",
    "geometry": "Filter",
    "masks": "BlockwiseMask MultiBlockMask RandomPatchMask TubeMask",
    "sources": "Blend ImageFolder InMemory Lmdb Part synthetic_shards",
    "sources.blend": "Blend Part",
    "sources.folder": "ImageFolder",
    "sources.lmdb": "Lmdb",
    "sources.lmdb_file": "open_file",
    "sources.memory": "InMemory",
    "sources.shard_set": "ShardSet",
    "standins": "PlaceholderBatches SyntheticBatches",
    "transforms": f"{_GEOMETRY} Views",
    "transforms.colour": "ColorJitter GaussianBlur RandomApply RandomGrayscale RandomSolarize",
    "transforms.plan": "Views",
    "transforms.recolouring": "Operation Recolouring Slot _Rule",
    "transforms.steps": _GEOMETRY,
}


class _Discarded:
    """Stands in for the old names that are not public: the inner parts of an old Augment's plan.

    Augment builds a new plan from the old one's steps, and drops the rest.
    """

    def __init__(self, *arguments: object) -> None:
        pass


def install(package_name: str) -> None:
    """Called once, by `gpuaug` when it has imported its public names."""
    package = sys.modules[package_name]
    public = {name: getattr(package, name) for name in package.__all__}
    public |= {kind.__name__: kind for kind in _UNLISTED}
    for name, value in public.items():
        if not isinstance(value, ModuleType):
            value.__module__ = package_name
            setattr(package, name, value)

    known = public | _INNER
    for old, names in _OLD_MODULES.items():
        path = f"{package_name}.{old}"
        module = sys.modules.setdefault(path, ModuleType(path))
        parent, _, child = path.rpartition(".")
        setattr(sys.modules[parent], child, module)
        for name in names.split():
            setattr(module, name, known.get(name, _Discarded))
