"""What `on_error` decides about a bad sample or shard."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from gpuaug.core.errors import DataError, Error, SettingsError

OnError = str | Callable[[Error], Any]

# From this many failures on, a share of more than half means that the dataset is broken.
_BROKEN_FROM = {"samples": 20, "shards": 4}

log = logging.getLogger("gpuaug")


def check(on_error: OnError) -> OnError:
    if not callable(on_error) and on_error not in ("raise", "skip"):
        raise SettingsError(f'on_error must be "raise", "skip" or a function, not {on_error!r}.')
    return on_error


class Skipper:
    """Judges the failures of one pass. It runs on the consumer's thread, in delivery order."""

    def __init__(self, on_error: OnError, unit: str) -> None:
        self._on_error = on_error
        self._unit = unit  # "samples" or "shards".
        self._seen = 0
        self._failed = 0

    def judge(self, errors: Sequence[DataError], out_of: int) -> None:
        """Raise or log each error. `out_of` is how many samples or shards were tried for them."""
        for error in errors:
            if not self._skips(error):
                raise error
            log.warning("Skipped: %s", error.problem)
        self._seen += out_of
        self._failed += len(errors)
        if errors and self._failed >= _BROKEN_FROM[self._unit] and 2 * self._failed > self._seen:
            raise Error(
                f"{self._failed:,} of {self._seen:,} {self._unit} cannot be read, which is too "
                f"many to skip. Check the data and the settings. The latest: {errors[-1].problem}"
            ) from errors[-1]

    def _skips(self, error: DataError) -> bool:
        if callable(self._on_error):
            return bool(self._on_error(error))
        return self._on_error == "skip"
