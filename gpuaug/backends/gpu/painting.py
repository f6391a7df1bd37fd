"""Launches the kernels that make a batch's images of its crops."""

from collections.abc import Sequence

import torch

from gpuaug.backends.gpu.staging import StagedJpegs
from gpuaug.backends.output import Output
from gpuaug.core import cuda
from gpuaug.core.geometry import BILINEAR


class Painting:
    """The launches that make one batch: `resize` for each chunk of its crops, then `finish`."""

    def __init__(self, outputs: Sequence[Output], rows: int, colours: torch.Tensor) -> None:
        """`colours` holds the views' tables end to end."""
        from gpuaug.kernels import recolour

        self._outputs = outputs
        self._images = [output.allocate(rows) for output in outputs]
        tables = colours.split_with_sizes([rows * output.table_width for output in outputs])
        self._chains = [
            recolour.KernelChain(
                out,
                [operation.load_kernel() for operation in output.program.operations],
                output.program.substeps,
                table.view(rows, output.table_width),
                gain=output.gain,
                bias=output.bias,
                boxes=output.boxes,
                draws_filter=output.filter.random,
            )
            for output, out, table in zip(outputs, self._images, tables, strict=True)
        ]

    def resize(self, pixels: torch.Tensor, crops: torch.Tensor) -> None:
        with cuda.current(pixels.device):
            for view, chain in enumerate(self._chains):
                lobes, antialias, random, mode, fill = self._outputs[view].filter
                sampling = {"antialias": antialias, "padding_mode": mode, "fill": fill}
                for each in (BILINEAR, lobes) if random else (lobes,):
                    chain.resize(pixels, crops[view], lobes=each, **sampling)

    def decode_and_resize(
        self, jpegs: StagedJpegs, pixels: torch.Tensor, crops: torch.Tensor
    ) -> None:
        """`crops` starts with those that the host decoded. They join the first chunk's resize."""
        from gpuaug.kernels import jpeg

        from_host = crops.shape[1] - len(jpegs.photos)
        done = 0
        for chunk in jpegs.chunks:
            photos = jpegs.photos[chunk.photos]
            end = from_host + chunk.photos.stop
            with cuda.current(pixels.device):
                jpeg.decode(
                    jpegs.payloads, photos, jpegs.rgb, lanes=chunk.lanes, blocks=chunk.blocks
                )
            self.resize(pixels, crops[:, done:end])
            done = end

    def finish(self) -> list[torch.Tensor]:
        with cuda.current(self._outputs[0].device):
            for chain in self._chains:
                chain.finish()
        return self._images
