"""Launches the kernels that make a batch's images of its crops."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from gpuaug.backends.output import Output
from gpuaug.backends.stacks import equal_neighbours, stacked_views, views_of
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import BILINEAR

if TYPE_CHECKING:
    from gpuaug.kernels.recolour import KernelChain


class Painting:
    """The launches that make one batch: `resize` for each chunk of its crops, then `finish`.

    Equal neighbouring views share their launches, as if they were one view of more rows.
    """

    def __init__(self, outputs: Sequence[Output], rows: int, colours: torch.Tensor) -> None:
        """`colours` holds the views' tables end to end."""
        self._outputs = outputs
        self._rows = rows
        self._stacks: list[torch.Tensor] = []
        outs = []  # The rows of each group of equal views.
        for views in stacked_views(outputs):
            members = outputs[views]
            stack = members[0].allocate(len(members) * rows)
            self._stacks.append(stack)
            outs += [stack[own.start * rows : own.stop * rows] for own in equal_neighbours(members)]

        self._groups = equal_neighbours(outputs)
        tables = colours.split_with_sizes(
            [rows * sum(each.table_width for each in outputs[group]) for group in self._groups]
        )
        self._chains = [
            _chain(outputs[group.start], out, table)
            for group, out, table in zip(self._groups, outs, tables, strict=True)
        ]

    def resize(self, pixels: torch.Tensor, crops: torch.Tensor) -> None:
        with cuda.current(pixels.device):
            for group, chain in zip(self._groups, self._chains, strict=True):
                lobes, antialias, random, mode, fill = self._outputs[group.start].filter
                sampling = {"antialias": antialias, "padding_mode": mode, "fill": fill}
                for each in (BILINEAR, lobes) if random else (lobes,):
                    chain.resize(pixels, crops[group], lobes=each, **sampling)

    def finish(self) -> list[torch.Tensor]:
        with cuda.current(self._outputs[0].device):
            for chain in self._chains:
                chain.finish()
        return views_of(self._stacks, self._rows)


def _chain(output: Output, out: torch.Tensor, table: torch.Tensor) -> "KernelChain":
    from gpuaug.kernels.recolour import KernelChain

    return KernelChain(
        out,
        [operation.load_kernel() for operation in output.program.operations],
        output.program.substeps,
        table.view(len(out), output.table_width),
        gain=output.gain,
        bias=output.bias,
        boxes=output.boxes,
        draws_filter=output.filter.random,
        rounds=output.rounds,
    )
