"""The record of an ImageFolder's sample."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import kind
from gpuaug.sources.folders.base import FileRecord
from gpuaug.sources.folders.listing import PICTURES
from gpuaug.sources.folders.tables import Tables


class FolderRecord(FileRecord):
    """An ImageFolder's sample, which can tell why it lacks a member."""

    warns_of_likely_label = True

    def __init__(
        self,
        source: str,
        root: Path,
        key: str,
        label: int | None,
        limit: int,
        values: Mapping[str, Any],
        files: list[tuple[str, str]],
        tables: Tables,
    ) -> None:
        super().__init__(source, root, key, label, limit, values, dict(files))
        self._files = files
        self._tables = tables

    def place(self, name: str) -> int:
        paths = [path for member, path in self._files if member == name]
        if paths and len(paths) + self.names.count(name) > 2:
            other = repr(paths[1]) if len(paths) > 1 else "a column"
            raise Fault(f"has both {paths[0]!r} and {other} as its .{name}", "Rename one")
        return super().place(name)

    def why_missing(self, name: str) -> Fault | None:
        tables = self._tables
        if tables.problem:
            problem = f"has no .{name} member, and a table is left out"
            return Fault(problem, str(tables.problem).rstrip("."), skippable=False)
        if self.key in tables.pictures:
            problem = "is a further file of another image's row"
            return Fault(problem, f'Pass members="{name}" to ImageFolder', skippable=False)
        if self.key not in tables and name.lower().partition(".")[0] in tables.names:
            return Fault(f"has no row in {tables.paths[0].name}", "Add one, or remove the image")
        if (
            kind(name) in PICTURES
            and (self._root / f"{self.key.rpartition('.')[0]}.{name}").exists()
        ):
            problem = f"has its .{name} beside it as a sample of its own"
            return Fault(problem, f'Pass members="{name}" to ImageFolder', skippable=False)
        return None
