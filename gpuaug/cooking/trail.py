"""Which sample is being made, and what has been read for it."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from gpuaug.errors import DataError, Error, Fault


class Provenance(TypedDict):
    dataset: str
    shard: str
    index: int | None  # The sample's number in its dataset. A folder's files have none.
    key: str
    members: list[str]  # Whole names, as "0007.txt".


def cite(dataset: str, shard: str, index: int | None, key: str, members: list[str]) -> Provenance:
    return {"dataset": dataset, "shard": shard, "index": index, "key": key, "members": members}


class Trail:
    __slots__ = ("_reads", "key", "parts", "shard")

    def __init__(self, shard: str, key: str, parts: Sequence["Trail"] = ()) -> None:
        """A pack's `parts` are those of its samples."""
        self.shard, self.key, self.parts = shard, key, parts
        self._reads: list[Provenance] = []

    def note(self, read: Provenance) -> None:
        if read not in self._reads:
            self._reads.append(read)

    def provenance(self) -> list[Provenance]:
        return self._reads + [read for part in self.parts for read in part.provenance()]

    def blame(self, fault: Fault) -> DataError:
        return fault.at(self.shard, self.key)


class Unresolved(DataError):
    """A lazy reference has failed, maybe in a function that handles many samples at once."""

    fault: Fault
    trail: Trail


def call(role: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a user's function for one sample. What it raises is that sample's fault.

    gpuaug's errors that are no sample's, such as a server's being down, are never skipped.
    """
    try:
        result = function(*arguments)
    except Unresolved as error:
        raise error.fault from error.fault.__cause__
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, DataError):
            raise
        raise Fault(f"made {role} raise {error!r}", "Fix either") from error
    if result is None:
        raise Fault(f"made {role} return None", "Return the sample")
    return result
