"""The Triton backend: decode threads stage uint8 crops, and one kernel makes each view's batch."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle

import torch

from gpuaug.backends.base import Backend, Canvas
from gpuaug.backends.gpu.painting import Painting
from gpuaug.backends.gpu.slots import Slot
from gpuaug.backends.gpu.staging import Chunk, StagedBatch
from gpuaug.backends.output import Colours, Output
from gpuaug.core.errors import Error
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import Geometry
from gpuaug.core.values.payloads import DecodeInto, Scans

MAX_REGION_BYTES = 2**31 - 1  # The kernel's offsets within a crop are 32-bit.

log = logging.getLogger("gpuaug")


class TritonBackend(Backend):
    """Canvases take the slots in turn, so no more than `slots` may be unsent at a time."""

    def __init__(self, outputs: Sequence[Output], slots: int, slot_bytes: int) -> None:
        uploader = cuda.Uploader(outputs[0].device)
        self._outputs = outputs
        self._slot_bytes = slot_bytes
        self._ring = cycle([Slot(uploader) for _ in range(slots)])

    def canvas(
        self, rows: int, colours: Colours, wake: Callable[[], None], decodes_jpegs: bool = False
    ) -> Canvas:
        staged = StagedBatch(
            next(self._ring),
            budget=self._slot_bytes,
            rows=rows,
            colours=colours,
            wake=wake,
            frames=self._outputs[0].frames or 1,
            decodes_jpegs=decodes_jpegs,
        )
        return StagedCanvas(self._outputs, rows, staged)


class StagedCanvas(Canvas):
    def __init__(self, outputs: Sequence[Output], rows: int, staged: StagedBatch) -> None:
        self.decodes_jpegs = staged.decodes_jpegs
        self._outputs = outputs
        self._rows = rows
        self._staged = staged
        self._sent: list[Chunk] = []  # Those that are not painted yet.
        self._painting: Painting | None = None

    def _put_some(self, geometry: Geometry, first: int, decode: DecodeInto) -> int:
        check_reach(geometry)
        return self._staged.add_pixels(geometry, first, decode)

    def put_scans(self, geometry: Geometry, scans: Scans) -> None:
        done = 0
        while done < len(scans.chosen) and not self.cancelled:
            done = self._staged.add_scans(geometry, done, scans)

    def make_room(self) -> None:
        if chunk := self._staged.flush():
            _note_overflow()
            self._sent.append(chunk)
            self._paint_sent()

    def cancel(self) -> None:
        super().cancel()
        self._staged.cancel()

    def send(self, labels: Sequence[int]) -> None:
        self._sent.append(self._staged.send(labels))

    def doubtful_rows(self) -> list[int]:
        return self._staged.doubtful_rows()

    def drop_scans(self) -> None:
        self._staged.drop_scans()

    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        labels = self._sent[-1].labels
        # As a view, the labels would keep the whole upload alive.
        return self._paint_sent().finish(), labels.clone()

    def _paint_sent(self) -> Painting:
        """In order, so that a row that was put again takes its later pixels."""
        while self._sent:
            self._paint(self._sent.pop(0))
        assert self._painting is not None
        return self._painting

    def _paint(self, chunk: Chunk) -> None:
        pixels = chunk.upload.claim()
        self._painting = self._painting or Painting(self._outputs, self._rows, chunk.colours)
        if not chunk.jpegs:
            self._painting.resize(pixels, chunk.crops)
            return
        # The crops that the host decoded come first, and join the first resize.
        from_host = chunk.crops.shape[1] - len(chunk.jpegs)
        done = 0
        for part in chunk.jpegs.chunks:
            chunk.jpegs.decode(part)
            end = from_host + part.photos.stop
            self._painting.resize(pixels, chunk.crops[:, done:end])
            done = end


@cache
def _note_overflow() -> None:
    log.warning(
        "A batch's crops do not fit in slot_bytes, so it goes in chunks, and less is decoded "
        "during the training step. If the loader is the bottleneck, raise slot_bytes."
    )


def check_reach(geometry: Geometry) -> None:
    if geometry.starts[-1] > MAX_REGION_BYTES:
        for height, width in geometry.regions[["height", "width"]].tolist():
            if 3 * height * width > MAX_REGION_BYTES:
                raise Error(
                    f'A crop of {height, width} is over the kernel\'s 2 GiB. Use backend="cpu".'
                )
