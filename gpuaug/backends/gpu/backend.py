"""The Triton backend: decode threads stage uint8 crops, and kernels make each view's images."""

import logging
from collections.abc import Callable, Sequence
from copy import copy
from functools import cache
from itertools import cycle
from typing import TYPE_CHECKING

import torch

from gpuaug.backends.base import Backend, Canvas
from gpuaug.backends.gpu.placing import Placing
from gpuaug.backends.gpu.slots import Slot
from gpuaug.backends.gpu.staging import Chunk, StagedBatch
from gpuaug.backends.output import Colours, Output, equal_neighbours, stacked_views, views_of
from gpuaug.core.errors import Error
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import BILINEAR, Crops, Geometry
from gpuaug.core.values.layouts import Arrangement
from gpuaug.core.values.payloads import DecodeInto, Scans

MAX_REGION_BYTES = 2**31 - 1  # The kernel's offsets within a crop are 32-bit.

log = logging.getLogger("gpuaug")

if TYPE_CHECKING:
    from gpuaug.kernels.extents import Placement
    from gpuaug.kernels.recolour import KernelChain


class GpuPass:
    """The launches that make one batch: `resize` for each chunk of its crops, then `finish`.

    Equal neighbouring views share their launches, as if they were one view of more rows.
    """

    def __init__(
        self,
        outputs: Sequence[Output],
        rows: int,
        colours: torch.Tensor,
        placing: Placing | None = None,
        extents: torch.Tensor | None = None,
    ) -> None:
        """`colours` holds the views' tables end to end, and `extents` are those of `placing`."""
        self._outputs = outputs
        self._placing = placing
        self._groups = equal_neighbours(outputs)
        self._images: list[torch.Tensor] = []
        self.pixel_masks: list[torch.Tensor] = []
        outs = []  # The memory of each group of equal views.
        if placing and extents is not None:
            rows = placing.images
            placements = placing.placements(extents)
            for group, places in zip(placing.groups, placements, strict=True):
                flat, images = group.allocate()
                outs.append(flat)
                self._images += images
                flat_masks, masks = group.allocate_masks()
                places[-1] = places[-1]._replace(masks=flat_masks)
                self.pixel_masks += masks
        else:
            placements = [[]] * len(self._groups)
            for views in stacked_views(outputs):
                members = outputs[views]
                stack = members[0].allocate(len(members) * rows)
                self._images += views_of([stack], rows)
                groups = equal_neighbours(members)
                outs += [stack[own.start * rows : own.stop * rows] for own in groups]

        shapes = [
            (rows * len(outputs[own]), outputs[own.start].table_width) for own in self._groups
        ]
        tables = colours.split_with_sizes([height * width for height, width in shapes])
        self._chains = [
            _chain(outputs[group.start], outs[i], tables[i].view(shapes[i]), placements[i])
            for i, group in enumerate(self._groups)
            if rows
        ]

    def resize(
        self, pixels: torch.Tensor, crops: torch.Tensor, host_crops: Crops | None = None
    ) -> None:
        """With a `Placing`, the `crops` have their first tiles, and the host's copy is needed."""
        with cuda.current(pixels.device):
            for i, chain in enumerate(self._chains):
                group = self._groups[i]
                lobes, antialias, random, mode, fill = self._outputs[group.start].filter
                sampling = {"antialias": antialias, "padding_mode": mode, "fill": fill}
                if self._placing and host_crops is not None:
                    tiles = self._placing.groups[i].tiles_of(host_crops)
                    sampling["programs"] = int(tiles.sum(axis=1).max())
                for each in (BILINEAR, lobes) if random else (lobes,):
                    chain.resize(pixels, crops[group], lobes=each, **sampling)

    def finish(self) -> list[torch.Tensor]:
        with cuda.current(self._outputs[0].device):
            for chain in self._chains:
                chain.finish()
        return self._images


def _chain(
    output: Output, out: torch.Tensor, table: torch.Tensor, placements: Sequence["Placement"]
) -> "KernelChain":
    from gpuaug.kernels.recolour import KernelChain

    return KernelChain(
        out,
        [operation.load_kernel() for operation in output.program.operations],
        output.program.substeps,
        table,
        gain=output.gain,
        bias=output.bias,
        boxes=output.boxes,
        draws_filter=output.filter.random,
        rounds=output.rounds,
        placements=placements,
    )


class TritonBackend(Backend):
    """Canvases take the slots in turn, so no more than `slots` may be unsent at a time."""

    makes_pixel_masks = True

    def __init__(self, outputs: Sequence[Output], slots: int, slot_bytes: int) -> None:
        uploader = cuda.Uploader(outputs[0].device)
        self._outputs = outputs
        self._slot_bytes = slot_bytes
        self._ring = cycle([Slot(uploader) for _ in range(slots)])
        self._reserved: Slot | None = None

    def reserve(self) -> "TritonBackend":
        backend = copy(self)
        backend._reserved = next(self._ring)
        backend._reserved.reuse(self._slot_bytes)
        return backend

    def canvas(
        self,
        rows: int,
        colours: Colours,
        wake: Callable[[], None],
        jpegs_on_device: bool = False,
        arrangements: Sequence[Arrangement] | None = None,
    ) -> Canvas:
        staged = StagedBatch(
            self._reserved or next(self._ring),
            budget=self._slot_bytes,
            rows=rows,
            colours=colours,
            wake=wake,
            frames=self._outputs[0].frames or 1,
            jpegs_on_device=jpegs_on_device,
            placing=Placing(self._outputs, arrangements) if arrangements else None,
            reserved=self._reserved is not None,
        )
        return StagedCanvas(self._outputs, rows, staged)


def unshared_canvas(
    outputs: Sequence[Output],
    rows: int,
    colours: Colours,
    pixel_bytes: int,
    arrangements: Sequence[Arrangement] | None = None,
) -> Canvas:
    """A canvas for one thread to fill and send. Its slot has room for all of the batch's pixels."""
    staged = StagedBatch(
        Slot(_shared_uploader(outputs[0].device)),
        budget=0,
        least_room=pixel_bytes,
        rows=rows,
        colours=colours,
        wake=lambda: None,
        placing=Placing(outputs, arrangements) if arrangements else None,
    )
    return StagedCanvas(outputs, rows, staged)


@cache
def _shared_uploader(device: torch.device) -> cuda.Uploader:
    """One side stream for all unshared canvases, since torch caches memory for each stream."""
    return cuda.Uploader(device)


class StagedCanvas(Canvas):
    def __init__(self, outputs: Sequence[Output], rows: int, staged: StagedBatch) -> None:
        self._outputs = outputs
        self._rows = rows
        self._staged = staged
        self._sent: list[Chunk] = []  # The chunks whose kernels are not launched yet.
        self._pass: GpuPass | None = None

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
            self._launch_sent()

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
        return self._launch_sent().finish(), labels.clone()

    def pixel_masks(self) -> list[torch.Tensor]:
        return self._launch_sent().pixel_masks

    def _launch_sent(self) -> GpuPass:
        """Resize the sent chunks in order, so that a row put twice keeps its later pixels."""
        while self._sent:
            self._launch(self._sent.pop(0))
        assert self._pass is not None
        return self._pass

    def _launch(self, chunk: Chunk) -> None:
        pixels = chunk.upload.claim()
        self._pass = self._pass or GpuPass(
            self._outputs, self._rows, chunk.colours, self._staged.placing, chunk.extents
        )
        if not chunk.jpegs:
            self._pass.resize(pixels, chunk.crops, chunk.host_crops)
            return
        # The crops that the host decoded come first, and join the first resize.
        from_host = chunk.crops.shape[1] - len(chunk.jpegs)
        done = 0
        for part in chunk.jpegs.chunks:
            chunk.jpegs.decode(part)
            end = from_host + part.photos.stop
            self._pass.resize(pixels, chunk.crops[:, done:end], chunk.host_crops[:, done:end])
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
