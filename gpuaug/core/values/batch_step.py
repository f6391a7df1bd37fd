"""The interface of what adds fields to a finished batch, as masks do."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch

from gpuaug.core.philox import RandomKey
from gpuaug.core.values.batch import Batch

ImageShape = tuple[int, ...]  # Of one view: (height, width), or a clip's (frames, height, width).


class BatchContext(NamedTuple):
    """Which rows of which global batch a rank holds, and where their tensors go."""

    key: RandomKey  # Of this rank's rows.
    rows: int
    start: int  # The first position of the global batch.
    device: torch.device
    backend: str
    labels: Sequence[int] = ()  # The batch's, which the host can read here without waiting.

    @property
    def global_key(self) -> RandomKey:
        """For the random numbers that all ranks share in this step."""
        return self.key.at(self.start)


AddFields = Callable[[Batch, BatchContext], None]


class BatchStep(Protocol):
    """Settings that do not yet know the size of the images."""

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the fields that it adds."""

    def fit(self, shapes: Sequence[ImageShape]) -> AddFields:
        """Fit the settings to views of these shapes, or raise SettingsError.

        The result is called for each batch, on the training loop's thread.
        """
