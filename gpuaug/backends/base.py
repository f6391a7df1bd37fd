"""What a backend is given, and what the pipeline asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch

from gpuaug.backends.output import Colours
from gpuaug.core.coded import Coded
from gpuaug.core.geometry import Layout, Regions
from gpuaug.core.native import Bytes, Integers

# Writes these regions of a slice of the photos into a buffer, at these offsets.
Fill = Callable[[slice, Regions, Bytes, Integers], None]


class Canvas(ABC):
    """One batch in the making. Decode threads call `put`, and the consumer the rest."""

    cancelled = False
    decodes_jpegs = False  # Whether it has `put_coded`.

    def put(self, layout: Layout, fill: Fill) -> None:
        """Have a few photos decoded, and take them into their rows. A row may be put again."""
        done = 0
        while done < len(layout.regions) and not self.cancelled:
            done = self._put_some(layout, done, fill)

    @abstractmethod
    def _put_some(self, layout: Layout, first: int, fill: Fill) -> int:
        """Take as many from `first` on as there is room for, and return the next."""

    def put_coded(self, layout: Layout, jpegs: Coded) -> None:
        """Take those of the layout's photos that `jpegs` holds, for the device to decode."""
        raise TypeError("This backend takes only pixels.")

    def make_room(self) -> None:  # noqa: B027
        """Answer a `put` that woke the consumer."""

    def cancel(self) -> None:
        """Make every `put` return soon."""
        self.cancelled = True

    @abstractmethod
    def send(self, labels: Sequence[int]) -> None:
        """Every row has been put: start the copy to the device."""

    @abstractmethod
    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Each view's images, and the labels, ready for use on the current stream."""


class Backend(ABC):
    @abstractmethod
    def canvas(self, rows: int, colours: Colours, wake: Callable[[], None]) -> Canvas:
        """`wake` asks the consumer to call `make_room`."""
