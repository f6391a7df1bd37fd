"""The record of an ImageFolder's sample, with its annotations."""

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import kind
from gpuaug.samples.labels import whole_number
from gpuaug.sources.folders.base import FileRecord
from gpuaug.sources.folders.labels import CLS_FILES, NOWHERE
from gpuaug.sources.folders.listing import PICTURES
from gpuaug.sources.folders.tables import TEXTS
from gpuaug.sources.folders.tree import Tree

_AS_MEMBER = 'Pass members="{}" to ImageFolder'


class FolderRecord(FileRecord):
    """An ImageFolder's sample, which can tell why it lacks a member."""

    def __init__(
        self, tree: Tree, number: int, label: int | None, labels: str, column: str, limit: int
    ) -> None:
        """`labels` says where the labels are, and `column` which column names their classes."""
        values, further = tree.tables.of(number)
        files = [*further.items(), *tree.same_stem.of(number)]
        self._files = [(name, path) for name, path in files if is_delivered(name, labels)]
        key = tree.keys[number]
        super().__init__(str(tree.root), tree.root, key, label, limit, values, dict(self._files))
        self._tree = tree
        self._has_row = number in tree.tables
        self._values = values
        self._labels = labels
        self._column = column

    def _read_file(self, member: int) -> bytes:
        data = super()._read_file(member)
        # Editors end the last line, and that is no part of a caption. UTF-16 has zero bytes.
        is_text = kind(self.names[member]) in TEXTS and b"\0" not in data
        return data.rstrip(b"\r\n") if is_text else data

    def place(self, name: str) -> int:
        paths = [path for member, path in self._files if member == name]
        if paths and len(paths) + (name in self._values) > 1:
            other = repr(paths[1]) if len(paths) > 1 else "a column"
            raise Fault(f"has both {paths[0]!r} and {other} as its .{name}", "Rename one")
        return super().place(name)

    def label_member(self, name: str) -> str:
        is_numbered = name == self._column and "cls" in self
        is_name = self._labels == name or self._is_class_name(name)
        return "cls" if is_numbered and is_name else name

    def label_option(self, name: str) -> str:
        if self._labels != CLS_FILES:
            return ""
        if self._is_class_name(name):
            return f'labels="{name}" to ImageFolder'
        return super().label_option(name)

    def _is_class_name(self, name: str) -> bool:
        value = self._values.get(name)
        return isinstance(value, str) and whole_number(value) is None

    def why_missing(self, name: str) -> Fault | None:
        tree, tables = self._tree, self._tree.tables
        beside = tree.root / f"{self.key.rpartition('.')[0]}.{name}"
        if kind(name) in PICTURES and beside.exists():
            problem = f"has its .{name} beside it as a sample of its own"
            return Fault(problem, _AS_MEMBER.format(name), skippable=False)
        if member := tree.further_files.get(self.key):
            problem = f"is the .{member} of another image"
            return Fault(problem, _AS_MEMBER.format(member), skippable=False)
        column = name.lower().partition(".")[0]
        if column in tables.names and not tables.fault:
            problem = f"has no row in {tables.names[column].name}"
            advice = "Add one, with the path from the table's folder, or remove the image"
            return None if self._has_row else Fault(problem, advice)
        if (error := tables.fault or tables.foreign) and name not in tree.same_stem.names:
            problem = f"has no .{name} member, and a table is left out"
            return Fault(problem, str(error).rstrip("."), skippable=False)
        return None


def is_delivered(name: str, labels: str) -> bool:
    """Whether a file is a member. A .cls file is none if it would compete with the labels."""
    if labels == NOWHERE:
        return kind(name) != "cls"
    return labels == CLS_FILES or name != "cls"
