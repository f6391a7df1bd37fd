"""All that a Dataset asks of this layer. Without its options, every answer is the plain one."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gpuaug import checks
from gpuaug.cooking import marks
from gpuaug.cooking.cooks import Cooks, as_it_is
from gpuaug.cooking.loading import CookingLoader
from gpuaug.cooking.marks import Mark
from gpuaug.cooking.pack import named
from gpuaug.cooking.packs import Packs
from gpuaug.cooking.pantry import Pantry
from gpuaug.cooking.settings import Cooker, Packing, check_cookers, check_function
from gpuaug.errors import DataError, Error, SettingsError
from gpuaug.job import Job
from gpuaug.rows import RowLoader, Rows
from gpuaug.schedule import Cursor, Schedule, Step

log = logging.getLogger("gpuaug")


class Kitchen:
    def __init__(
        self,
        cookers: Sequence[Cooker] | None,
        collate: Callable[[list[Any]], Any] | None,
        packing: Packing | None,
        provenance: bool,
    ) -> None:
        if collate is not None:
            check_function("collate", collate)
        if not isinstance(packing, Packing | None):
            raise SettingsError(f"packing must be a gpuaug.Packing, not {packing!r}.")
        self._cookers = () if cookers is None else check_cookers(cookers)
        if not self._cookers and (collate or packing):
            self._cookers = (Cooker(as_it_is),)
        self._collate, self._packing = collate, packing
        self._provenance = checks.flag("provenance", provenance)
        self.fields = ("samples",) * bool(self._cookers) + ("provenance",) * self._provenance
        self._packs: Packs | None = None
        # By the cursor's position, which moves only once a batch is delivered.
        self._marks = {0: Mark()}

    def check(self, steps: float | None, offset: int, sized: bool, cache_size: Any) -> None:
        """Refuse those of the Dataset's other settings that do not go with these."""
        if self.fields and checks.byte_count("decoded_cache_size", cache_size):
            raise SettingsError(
                "decoded_cache_size cannot go with cookers, collate, packing or provenance."
            )
        if self._packing and not steps:
            raise SettingsError(
                "packing needs steps_per_epoch, since ranks make different numbers of packs from "
                "their samples. Give a number, or math.inf."
            )
        if self._packing and offset:
            raise SettingsError("With packing, start_offset gives no pack. Load a state.")
        if self._packing and not sized:
            raise SettingsError("packing needs a transform that fixes the size, or image=False.")

    def loader(self, plain: RowLoader, pantry: Pantry, strict: bool) -> RowLoader:
        if not self.fields:
            return plain
        cooks = Cooks(plain.source, self._cookers, pantry, self._provenance)
        if self._packing:
            self._packs = Packs(cooks, self._packing, strict)
        server, parts = self._packs or cooks, (plain.members, plain.plan, plain.decoding)
        return CookingLoader(server, *parts, plain.clip, server=server, plain=plain)

    def steps(self, schedule: Schedule, cursor: Cursor, threads: int) -> Iterator[Step]:
        if not self._packs:
            return schedule.steps(cursor)
        return self._packs.steps(schedule, cursor, self._marks[cursor.position], threads)

    def account(self, job: Job) -> tuple[list[int], list[DataError]]:
        """The samples that a due batch answers for, and the errors of those in no row."""
        if not self._packs:
            return job.numbers, []
        packs, at, after = self._packs.take(job.numbers), job.step.at, job.step.after
        self._marks = {at.position: self._marks[at.position], after.position: packs[-1].after}
        numbers = [number for pack in packs for number in pack.numbers]
        return numbers, [error for pack in packs for error in pack.errors]

    def serve(self, rows: Rows) -> dict[str, Any]:
        """The batch's `fields`."""
        served: dict[str, Any] = {}
        dishes = [rows.cooked[row] for row in sorted(rows.cooked)]
        if self._cookers:
            samples = [value for value, _ in dishes]
            try:
                served["samples"] = self._collate(samples) if self._collate else samples
            except DataError as error:  # From a lazy reference. It is too late to skip its sample.
                raise DataError(error.problem, error.shard, error.key) from error
            except Exception as error:
                batch = named([trail for _, trail in dishes])
                raise Error(f"collate raised {error!r} for {batch}.") from error
        if self._provenance:  # Last, since collate may resolve lazy references.
            served["provenance"] = [trail.provenance() for _, trail in dishes]
        return served

    def jump(self, schedule: Schedule, cursor: Cursor, epoch: int) -> Cursor:
        if not self._packs:
            return schedule.jump(cursor, epoch)
        log.warning(
            "With packing, set_epoch(%d) only renames the epoch: the packs go on from where they "
            "are. To resume, load a state.",
            epoch,
        )
        return cursor._replace(epoch=epoch, step=0)

    def identity(self, plain: dict[str, Any]) -> dict[str, Any]:
        """A loader that does not pack would misread the position, so it must find a difference."""
        return plain | {"shuffle": f"{plain['shuffle']}, packed"} if self._packing else plain

    def dump(self, schedule: Schedule, cursor: Cursor) -> dict[str, Any]:
        """What packing adds to a state."""
        if not self._packing:
            return {}
        return marks.dump(self._marks[cursor.position], schedule, self._packing.buffer_size)

    def load(
        self, state: Mapping[str, Any], schedule: Schedule, load: Callable[[Any], None]
    ) -> None:
        """`load` takes the rest of the state. Nothing changes unless both parts are accepted."""
        mark = marks.parse(state, schedule, self._packing.buffer_size) if self._packing else None
        load(state)
        if mark:
            self._marks = {state["position"]: mark}
