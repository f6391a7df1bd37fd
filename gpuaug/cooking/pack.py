"""One group of samples, merged once by whichever thread first needs it."""

import threading
from collections.abc import Callable
from typing import Any

from gpuaug.cooking.dish import Dish
from gpuaug.cooking.marks import Mark
from gpuaug.cooking.trail import Trail, Unresolved
from gpuaug.errors import DataError, Error, Fault


class Pack:
    def __init__(self, dishes: list[Dish], after: Mark) -> None:
        self.after = after
        self.errors: list[DataError] = []  # Of samples that were left out.
        self.numbers: list[int] = []  # In a window's first pack, those of all its samples.
        self.trail = dishes[0].trail  # Names the pack in an error.
        self._dishes, self._lock = dishes, threading.Lock()
        self._result: Dish | BaseException | None = None

    def serve(self, merge: Callable[[list[Any]], Any]) -> Dish:
        with self._lock:
            if self._result is None:
                try:
                    self._result = self._merge(merge)
                except BaseException as error:  # It may be asked for again, to stand in.
                    self._result = error
        if isinstance(self._result, BaseException):
            raise self._result
        return self._result

    def _merge(self, merge: Callable[[list[Any]], Any]) -> Dish:
        for dish in list(self._dishes):
            try:
                dish.finish()
            except Fault as fault:
                self._leave_out(dish.trail, fault)
        while True:
            trails = [dish.trail for dish in self._dishes]
            try:
                value = merge([dish.value for dish in self._dishes])
                break
            except Exception as error:
                if not (isinstance(error, Unresolved) and error.trail in trails):
                    raise Error(f"Packing's merge raised {error!r} for {named(trails)}.") from error
                self._leave_out(error.trail, error.fault)
        if value is None:
            raise Error(f"Packing's merge returned None for {named(trails)}. Return the pack.")
        self.trail = Trail(trails[0].shard, "+".join([trail.key for trail in trails]), trails)
        return Dish(value, self.trail)

    def _leave_out(self, trail: Trail, fault: Fault) -> None:
        """The last sample's fault is the row's, for which another pack stands in."""
        self._dishes = [dish for dish in self._dishes if dish.trail is not trail]
        if not self._dishes:
            self.trail = trail
            raise fault from fault.__cause__
        self.errors.append(trail.blame(fault))


def named(samples: list[Trail]) -> str:
    shown = ", ".join(f"{trail.key!r} of {trail.shard}" for trail in samples[:4])
    return f"the samples {shown}" + f" and {len(samples) - 4:,} more" * (len(samples) > 4)
