"""The JPEGs of an upload that the device decodes: their search, their verdicts and their pixels."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gpuaug.backends.gpu.slots import rounded_up
from gpuaug.core.errors import DeviceDecodingError
from gpuaug.core.system import cuda
from gpuaug.core.values.payloads import PhotoChunk, Photos, cut_into_chunks

_RGB_ALIGNMENT = 256


class DeviceJpegs:
    """Decodes an upload's JPEGs, a chunk at a time, into the room after the upload."""

    # `search` sets these. `report` is on the host, and is ready when the side stream is.
    report: torch.Tensor
    _payloads: torch.Tensor
    _photos: torch.Tensor
    _rgb: torch.Tensor
    _lookups: torch.Tensor
    _points: torch.Tensor

    def __init__(self, photos: Photos, table_at: int, uploaded: int) -> None:
        """The caller then puts `photos` at byte `table_at` of the bytes that are `uploaded`."""
        self.chunks, rgb_starts = cut_into_chunks(photos)
        self.table = slice(table_at, table_at + photos.nbytes)
        self._count = len(photos)
        self._rgb_at = rounded_up(uploaded, _RGB_ALIGNMENT)
        self.rgb_starts = self._rgb_at + rgb_starts  # In the device's buffer.
        self.spare = self._rgb_at - uploaded + max(chunk.rgb_bytes for chunk in self.chunks)

    def __len__(self) -> int:
        return self._count

    def search(self, buffer: torch.Tensor) -> list[torch.Tensor]:
        """Find the seek points, on the side stream. Returns the tensors that `decode` reads."""
        from gpuaug.kernels import jpeg

        self._payloads = buffer[: self._rgb_at]
        self._photos = buffer[self.table].view(torch.int32).view(self._count, -1)
        self._rgb = buffer[self._rgb_at :]
        pieces = self.chunks[-1].pieces.stop
        with _blamed():
            self._lookups, self._points = jpeg.search(self._payloads, self._photos, pieces=pieces)
            self.report = cuda.fetch(self._photos)
        return [self._lookups, self._points]

    def decode(self, chunk: PhotoChunk) -> None:
        from gpuaug.kernels import jpeg

        with _blamed(), cuda.current(self._rgb.device):
            jpeg.decode(
                self._payloads,
                self._photos,
                self._lookups,
                self._points[chunk.pieces],
                self._rgb,
                chunk=chunk.photos,
                blocks=chunk.blocks,
                tiles=chunk.tiles,
            )


@contextmanager
def _blamed() -> Iterator[None]:
    """Report any failure of the kernels as a DeviceDecodingError, but for a lack of memory."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise DeviceDecodingError(
            f'The JPEG kernels raised {error!r}. Use decode_on="host", and please report this with '
            "the output of `gpuaug doctor`."
        ) from error
