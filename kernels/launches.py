"""Cuts a view's substeps into the launches of recolour.py."""

from functools import cache
from typing import NamedTuple

from gpuaug.kernels.colour import Gather, Lookup, Pointwise, Stencil

Operation = Pointwise | Stencil | Gather | Lookup
Substeps = tuple[tuple[int, ...], ...]  # The codes that each may hold. The first operation has 1.

# A stencil that joins a launch repeats that launch's work on its margin. Up to this radius, that is
# at most four times the tile.
_JOINING_RADIUS = 16


class Launch(NamedTuple):
    first: int  # Its substeps.
    stop: int
    codes: tuple[int, ...] = ()  # Of the pointwise operations that those may hold.
    needs_mean: bool = False  # Of the images that it reads.
    stencil: int = 0  # The code of a stencil,
    stencil_substep: int = 0  # and the substep that may hold it.
    gathers: tuple[int, ...] = ()  # The codes of those that its first substep may hold.
    lookups: tuple[int, ...] = ()


@cache
def launches_of(operations: tuple[Operation, ...], substeps: Substeps) -> list[Launch]:
    """The resize, and then those of `_recolour`."""
    launches = [Launch(0, 0)]
    for index, codes in enumerate(substeps):
        held = {code: operations[code - 1] for code in codes}
        stencils = {code: each for code, each in held.items() if isinstance(each, Stencil)}
        pointwise = {code: each for code, each in held.items() if isinstance(each, Pointwise)}
        gathers = tuple(code for code, each in held.items() if isinstance(each, Gather))
        lookups = tuple(code for code, each in held.items() if isinstance(each, Lookup))
        needs_mean = any(each.needs_mean for each in pointwise.values())
        for code, stencil in stencils.items():
            if needs_mean or not _can_join(launches[-1], stencil):
                launches.append(Launch(index, index))
            launches[-1] = launches[-1]._replace(stencil=code, stencil_substep=index)
        if gathers or lookups or (needs_mean and not stencils):
            launches.append(Launch(index, index, gathers=gathers, lookups=lookups))
        last = launches[-1]
        launches[-1] = last._replace(
            stop=index + 1,
            codes=tuple(sorted({*last.codes, *pointwise})),
            needs_mean=last.needs_mean or needs_mean,
        )
    return launches


def _can_join(launch: Launch, stencil: Stencil) -> bool:
    """Only a launch that a mean has opened, which takes one pixel at a time."""
    is_pointwise = not (launch.stencil or launch.gathers or launch.lookups)
    is_small = max(stencil.down, stencil.across) <= _JOINING_RADIUS
    return launch.needs_mean and is_pointwise and is_small
