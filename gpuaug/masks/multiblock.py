"""The settings of I-JEPA's multi-block masks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

from gpuaug.core import checks
from gpuaug.masks.base import Masks, Shape
from gpuaug.masks.grid import MAX_BLOCKS
from gpuaug.masks.multiblock_sampler import BlockSampler


@dataclass(frozen=True)
class MultiBlockMask(Masks):
    """Target blocks to predict, and context blocks from which the targets are removed.

    Scales are shares of the image's patches, and the aspect is height / width. Block sizes are
    drawn once per step, the same on all ranks, and places once per sample. `target_size` fixes the
    targets' size in patches. `keep` is "min" (cut to the batch's shortest context), "all" (pad to
    its longest) or a fixed length.
    """

    _: KW_ONLY
    num_contexts: int = 1
    context_scale: tuple[float, float] = (0.85, 1.0)
    num_targets: int = 4
    target_scale: tuple[float, float] = (0.15, 0.2)
    target_aspect: tuple[float, float] = (0.75, 1.5)
    target_size: int | Sequence[int] | None = None
    min_context: int | None = None
    keep: Literal["min", "all"] | int = "min"

    quirks: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(
            self,
            num_contexts=checks.integer("num_contexts", self.num_contexts, 1, MAX_BLOCKS),
            num_targets=checks.integer("num_targets", self.num_targets, 1, MAX_BLOCKS),
            context_scale=checks.interval("context_scale", self.context_scale, 1),
            target_scale=checks.interval("target_scale", self.target_scale, 1),
            target_aspect=checks.interval("target_aspect", self.target_aspect),
        )
        if self.target_size is not None:
            checks.settle(self, target_size=checks.size("target_size", self.target_size))
        if self.min_context is not None:
            checks.settle(self, min_context=checks.integer("min_context", self.min_context))
        if self.keep not in ("min", "all"):
            keep = checks.integer('keep, unless "min" or "all",', self.keep, self.min_context or 1)
            checks.settle(self, keep=keep)

    @property
    def fields(self) -> tuple[str, ...]:
        always = "context_masks", "target_masks", "target_union"
        return (*always, "context_lengths") if self.keep == "all" else always

    @staticmethod
    def published(patch_size: int = 16, **settings: Any) -> "MultiBlockMask":
        """The collator that I-JEPA was published with, quirks included.

        It never uses the last row or column, draws scale and aspect from one number, and cuts a
        context by dropping its last indices.
        """
        return PublishedMultiBlockMask(patch_size, **settings)

    def sampler(self, shape: Shape, views: int = 1) -> BlockSampler:
        return BlockSampler(self, shape)


class PublishedMultiBlockMask(MultiBlockMask):
    quirks: ClassVar[bool] = True
