"""A value in a YAML or JSON file, which knows its place there for the sake of errors."""

import difflib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.sources.storage import urls

INTEGER = r"[-+]?\d+(_\d+)*"
FLOAT = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


@dataclass(frozen=True)
class Entry:
    """Its methods raise SettingsError, with the file and the key, for a value of the wrong type.

    Indexing by a missing key gives an entry too. Its value is None, and it is false.
    """

    value: Any
    file: str
    key: str = ""  # As splits.train.blend[0].weight.

    def __str__(self) -> str:
        file = urls.shown(self.file)
        return f"{file}: {self.key}" if self.key else file

    def __bool__(self) -> bool:
        return self.value is not None

    def __contains__(self, key: str) -> bool:
        return key in self.mapping()

    def __getitem__(self, key: str) -> "Entry":
        whole_key = f"{self.key}.{key}" if self.key else key
        return Entry(self.mapping().get(key), self.file, whole_key)

    def error(self, problem: str) -> SettingsError:
        return SettingsError(f"{self}: {problem}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put this entry's place before the message of any SettingsError raised inside."""
        try:
            yield
        except SettingsError as error:
            raise self.error(str(error)) from None

    def mapping(self) -> dict[str, Any]:
        if not isinstance(self.value, dict):
            raise self._expected("keys with values")
        return self.value

    def named(self) -> dict[str, "Entry"]:
        """The entries below this one by key, or none if this one is missing."""
        return {key: self[key] for key in self.mapping()} if self else {}

    def allow(self, known: Collection[str]) -> None:
        """Refuse any other key."""
        for key in self.mapping():
            if key not in known:
                like = difflib.get_close_matches(key, known, 1)
                hint = f"Is it {like[0]}?" if like else f"The keys here are {', '.join(known)}."
                raise self[key].error(f"this key is not known. {hint}")

    def items(self) -> list["Entry"]:
        if not isinstance(self.value, list):
            raise self._expected("a list")
        return [Entry(item, self.file, f"{self.key}[{i}]") for i, item in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            raise self._expected("a name")
        return self.value

    def texts(self) -> list[str]:
        """From a list of names, or from a single one."""
        return [item.text() for item in ([self] if isinstance(self.value, str) else self.items())]

    def number(self) -> float:
        """It may be in quotes. A whole number is an int, also if it is written 2.0."""
        value = self.value
        if isinstance(value, str) and re.fullmatch(f"{INTEGER}|{FLOAT}", value.strip()):
            value = float(value)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self._expected("a number")
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _expected(self, what: str) -> SettingsError:
        found = urls.hide(f"{self.value!r:.60}") if self else "nothing"
        return self.error(f"expected {what}, but found {found}.")
