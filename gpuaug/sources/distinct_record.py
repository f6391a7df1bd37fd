"""A record whose members all have different names, as the columns of a table do."""

from typing import Any

from gpuaug.core.values.record import Record


class DistinctRecord(Record):
    """It finds a member in constant time, since a table may have thousands of columns."""

    def __init__(self, shard: str, key: str, names: tuple[str, ...], held: dict[int, Any]) -> None:
        super().__init__(shard, key, names, held)
        self._places = {name: place for place, name in enumerate(names)}

    def place(self, name: str) -> int:
        return self._places[name]

    def __contains__(self, name: object) -> bool:
        return name in self._places
