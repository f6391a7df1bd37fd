"""What a backend is given, and what the pipeline asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch

from gpuaug.backends.output import Colours
from gpuaug.core.values.geometry import Geometry
from gpuaug.core.values.layouts import Arrangement
from gpuaug.core.values.payloads import DecodeInto, Scans


class Canvas(ABC):
    """One batch in the making. Decode threads `put` payloads, and the loop does the rest."""

    cancelled = False

    def put(self, geometry: Geometry, decode: DecodeInto) -> None:
        """Have a few photos decoded, and take them into their rows. A row may be put again."""
        done = 0
        while done < len(geometry.regions) and not self.cancelled:
            done = self._put_some(geometry, done, decode)

    @abstractmethod
    def _put_some(self, geometry: Geometry, first: int, decode: DecodeInto) -> int:
        """Take as many photos from `first` on as there is room for, and return the next one."""

    def put_scans(self, geometry: Geometry, scans: Scans) -> None:
        """Take those of the geometry's photos that have `scans`, for the device to decode."""
        raise TypeError("This backend takes only pixels.")

    def make_room(self) -> None:  # noqa: B027
        """Answer a `put` that has woken the training loop."""

    def cancel(self) -> None:
        """Make every `put` return soon."""
        self.cancelled = True

    @abstractmethod
    def send(self, labels: Sequence[int]) -> None:
        """Every row has been put: start the copy to the device."""

    def doubtful_rows(self) -> list[int]:
        """After `send`, the rows whose scans the device hands back. It waits for the side stream.

        Those must be `put`, and `send` called again.
        """
        return []

    def drop_scans(self) -> None:  # noqa: B027
        """Forget the scans that are not sent yet, so that their rows can be `put` instead."""

    @abstractmethod
    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Each view's images, and the labels, ready for use on the current stream."""

    def pixel_masks(self) -> list[torch.Tensor]:
        """After `finish`, each view's bool [images, H, W], if the backend `makes_pixel_masks`."""
        raise TypeError("This backend makes no pixel masks.")


class Backend(ABC):
    makes_pixel_masks = False  # Whether, with Padded, it marks the images as it pads them.

    def reserve(self) -> "Backend":
        """Take what one batch needs of the device, on the training loop's thread and in order.

        Any thread may then call the result's `canvas`, and again to start that batch afresh.
        """
        return self

    @abstractmethod
    def canvas(
        self,
        rows: int,
        colours: Colours,
        wake: Callable[[], None],
        jpegs_on_device: bool = False,
        arrangements: Sequence[Arrangement] | None = None,
    ) -> Canvas:
        """Begin a batch. `wake` asks the training loop to call `make_room`.

        Only the Triton backend takes `jpegs_on_device`. Outputs whose size varies, or that have a
        layout, need an arrangement each. Then `rows` counts only the labels, while the tables and
        the crops' rows count images, and `finish` gives what `Output.allocate_for` makes.
        """
