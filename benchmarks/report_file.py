"""The GPU report's Markdown file, which has a section for each part and is readable at any time."""

import contextlib
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gpuaug.core.system import cache

_TITLE = "# gpuaug GPU report\n"
_FENCE = "````"  # Longer than any that a part prints.
# A section that was cut off lacks its closing fence.
_SECTION = re.compile(rf"^## ([^:\n]+): ([^\n]+)\n\n{_FENCE}\n(.*?)(?:^{_FENCE}$|\Z)", re.M | re.S)


class ReportFile:
    """Sections that are in the file already stay, until their part runs again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sections = self._read()

    @contextlib.contextmanager
    def begin(self, title: str) -> Iterator[BinaryIO]:
        """The file, for a part to print into. If nothing ends the section, it says "CUT OFF"."""
        self._sections.pop(title, None)
        self._write(f"\n## {title}: CUT OFF\n\n{_FENCE}\n")
        with self._path.open("ab") as file:
            yield file

    def end(self, title: str, verdict: str) -> None:
        _, output = self._read()[title]
        self._sections[title] = f"{verdict}, {time.strftime('%Y-%m-%d')}", output
        self._write()

    def _read(self) -> dict[str, tuple[str, str]]:
        """Each title's verdict and output."""
        text = self._path.read_text("utf-8", errors="replace") if self._path.exists() else ""
        return {title: (verdict, output) for title, verdict, output in _SECTION.findall(text)}

    def _write(self, last: str = "") -> None:
        sections = [
            f"\n## {title}: {verdict}\n\n{_FENCE}\n{output.rstrip()}\n{_FENCE}\n"
            for title, (verdict, output) in self._sections.items()
        ]
        with cache.writing(self._path) as file:
            file.write("".join([_TITLE, *sections, last]).encode())
