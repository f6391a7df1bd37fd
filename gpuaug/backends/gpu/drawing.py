"""Launches the kernels that make a batch's images of its crops."""

from collections.abc import Sequence

import torch

from gpuaug.backends.gpu.staging import StagedJpegs
from gpuaug.backends.output import Output
from gpuaug.core import cuda


class Drawing:
    """The launches that make one batch: `resize` for each chunk of its crops, then `finish`."""

    def __init__(self, outputs: Sequence[Output], rows: int, colours: torch.Tensor) -> None:
        """`colours` holds the views' tables end to end."""
        from gpuaug.kernels import recolour

        self._outputs, self._images = outputs, [output.allocate(rows) for output in outputs]
        tables = colours.split_with_sizes([2 * rows * len(output.slots) for output in outputs])
        self._jobs = []
        for output, out, table in zip(outputs, self._images, tables, strict=True):
            table = table.view(rows, 2 * len(output.slots))
            job = recolour.Job(out, output.slots, table, gain=output.gain, bias=output.bias)
            self._jobs.append(job)

    def resize(self, pixels: torch.Tensor, crops: torch.Tensor) -> None:
        with cuda.current(pixels.device):
            for view, (output, job) in enumerate(zip(self._outputs, self._jobs, strict=True)):
                job.resize(pixels, crops[view], **output.filter._asdict())

    def decode_and_resize(
        self, jpegs: StagedJpegs, pixels: torch.Tensor, crops: torch.Tensor
    ) -> None:
        """The crops that the host decoded share the resize of the first JPEGs."""
        from gpuaug.kernels import jpeg

        from_host, done = crops.shape[1] - len(jpegs.photos), 0
        for chunk in jpegs.chunks:
            photos, end = jpegs.photos[chunk.photos], from_host + chunk.photos.stop
            with cuda.current(pixels.device):
                jpeg.decode(
                    jpegs.payloads, photos, jpegs.rgb, lanes=chunk.lanes, blocks=chunk.blocks
                )
            self.resize(pixels, crops[:, done:end])
            done = end

    def finish(self) -> list[torch.Tensor]:
        with cuda.current(self._outputs[0].device):
            for job in self._jobs:
                job.finish()
        return self._images
