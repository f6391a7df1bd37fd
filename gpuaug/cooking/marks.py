"""A place in one rank's stream of packs, and its saved form. docs/cooking.md gives the format."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpuaug import checks
from gpuaug.errors import SettingsError
from gpuaug.schedule import Schedule

VERSION = 1


class Mark(NamedTuple):
    window: int = 0
    packs: int = 0  # Of that window, which were delivered.
    checksum: int = 0  # Of the keys in those packs.


def dump(mark: Mark, schedule: Schedule, buffer_size: int) -> dict[str, Any]:
    return {"packing": {"version": VERSION, **mark._asdict(), **_shape(schedule, buffer_size)}}


def parse(state: Any, schedule: Schedule, buffer_size: int) -> Mark:
    saved = state.get("packing") if isinstance(state, Mapping) else None
    if not isinstance(saved, Mapping):
        raise SettingsError("This is no state from a Dataset with packing.")
    if saved.get("version") != VERSION:
        raise SettingsError(
            f"The packing state has version {saved.get('version')!r}. Upgrade gpuaug to load it."
        )
    differences = [
        f"{name} was {saved.get(name)!r} and is now {value}"
        for name, value in _shape(schedule, buffer_size).items()
        if saved.get(name) != value
    ]
    if differences:
        raise SettingsError(
            f"A packing state loads only where it was saved, but {'; '.join(differences)}. Save "
            "one state on each rank, and resume with the same world size and sizes."
        )
    return Mark(*(checks.integer(f"The state's {n}", saved.get(n), 0, 2**40) for n in Mark._fields))


def _shape(schedule: Schedule, buffer_size: int) -> dict[str, int]:
    return {
        "world_size": schedule.world_size,
        "rank": schedule.rank,
        "batch_size": schedule.batch_size,
        "buffer_size": buffer_size,
    }
