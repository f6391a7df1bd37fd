"""The errors that gpuaug raises, and how `on_error` skips those of bad samples and shards."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

NEEDS_CLIP = "Say which frames to take, as clip=gpuaug.Clip(frames=16, fps=4) does"
# From this many failures on, a share of more than half means that the dataset is broken.
_BROKEN_FROM = {"samples": 20, "shards": 4}
# A rank may read only a shard or two for a long time, so a few bad ones say little of the rest.
_EXCUSED_SHARDS = 8
_WARNED_SAMPLES = 20  # Web data has millions of bad ones. Later warnings are totals.

log = logging.getLogger("gpuaug")


class Error(Exception):
    """The base of every gpuaug error. Its message says what is wrong, where, and what to do.

    Catch SettingsError for a wrong argument, and DataError for a bad shard or sample. Any other
    Error is the fault of neither, such as a server that stays down, and is never skipped.
    """


class SettingsError(Error, ValueError):
    """An argument is wrong, or cannot work with the other arguments or on this machine.

    Constructors raise it, wherever they can tell without the data. It is also a ValueError.
    """


class EndlessError(Error, TypeError):
    """len() of an endless stream. Frameworks take a TypeError to mean that there is no length."""


class DeviceDecodingError(Error):
    """A JPEG kernel could not be compiled or launched. The host could make the same batch."""


class DataError(Error):
    """A shard or a sample cannot be read. A Dataset's `on_error` decides whether it is raised.

        def on_error(error):
            print(error.shard, error.key, error.problem)
            return True  # Skip it.

    Attributes:
        shard: The name of the shard, or of whatever else holds the sample.
        key: The sample's key, or None when the shard as a whole is at fault.
        problem: The message, without its advice to skip.
    """

    def __init__(self, message: str, shard: str | None = None, key: str | None = None) -> None:
        super().__init__(message)
        self.shard = shard
        self.key = key
        self.problem = message


class Fault(Error):
    """What is wrong with a sample, raised by a stage that does not know which sample it has.

    `problem` continues the sentence "sample 'x' ...". `advice` is an imperative with no full stop.
    Whoever knows the sample calls `at`, which makes the DataError that users see.

    `skippable=False` says that every sample would fail alike, as after a wrong setting. The message
    then does not advise `on_error="skip"`, though that still skips the sample.
    """

    def __init__(
        self, problem: str, advice: str = "Repair or remove it", *, skippable: bool = True
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.advice = advice
        self.skippable = skippable

    def at(self, shard: str, key: str | None = None) -> DataError:
        subject = "the shard" if key is None else f"sample {key!r}"
        told = f"{shard}: {subject} {self.problem}. {self.advice}"
        hint = ', or pass on_error="skip"' if self.skippable else ""
        error = DataError(f"{told}{hint}.", shard, key)
        error.problem = f"{told}."
        error.__cause__ = self.__cause__
        return error


def blame_function(role: str, error: Exception) -> NoReturn:
    """Raise an error from a user's function as a Fault of the sample that it was given.

    An Error that no sample caused, such as a server that is down, is raised as it is, so that it is
    never skipped.
    """
    if isinstance(error, Error) and not isinstance(error, DataError):
        raise error
    raise Fault(f"made {role} raise {error!r}", "Fix either") from error


OnError = str | Callable[[Error], Any]


def check_on_error(on_error: OnError) -> OnError:
    if not callable(on_error) and on_error not in ("raise", "skip"):
        raise SettingsError(f'on_error must be "raise", "skip" or a function, not {on_error!r}.')
    return on_error


class Skipper:
    """Applies `on_error` to the failures of one pass. It runs on the consumer's thread."""

    def __init__(self, on_error: OnError, unit: str, *, shards: int = 0) -> None:
        """`unit` is "samples" or "shards". Samples come from so many `shards`."""
        self._on_error = on_error
        self._unit = unit
        self._excused_shards = min(shards // 2, _EXCUSED_SHARDS)
        self._seen = 0
        self._failed = 0
        self._failed_by_shard: Counter[str | None] = Counter()

    def judge(self, errors: Sequence[DataError], out_of: int) -> None:
        """Raise or log each error. `out_of` is how many samples or shards were tried for them."""
        self._seen += out_of
        for error in errors:
            if not self._skips(error):
                raise error
            self._failed += 1
            self._failed_by_shard[error.shard] += 1
            self._log(error)
        if errors and 2 * self._failed > self._seen and self._is_broken():
            raise Error(
                f"{self._failed:,} of {self._seen:,} {self._unit} cannot be read, which is too "
                f"many to skip. Check the data and the settings. The latest: {errors[-1].problem}"
            ) from errors[-1]

    def _is_broken(self) -> bool:
        """Whether most have failed, even without the failures of the worst few shards."""
        excused = sum(count for _, count in self._failed_by_shard.most_common(self._excused_shards))
        failed, seen = self._failed - excused, self._seen - excused
        return failed >= _BROKEN_FROM[self._unit] and 2 * failed > seen

    def _log(self, error: DataError) -> None:
        if self._unit == "shards" or self._failed <= _WARNED_SAMPLES:
            log.warning("Skipped: %s", error.problem)
            return
        log.debug("Skipped: %s", error.problem)
        if self._failed.bit_count() == 1:  # Each time that the total has doubled.
            total = f"{self._failed:,} of {self._seen:,}"
            log.warning("Skipped %s samples so far. The log's DEBUG level names each.", total)

    def _skips(self, error: DataError) -> bool:
        if callable(self._on_error):
            return bool(self._on_error(error))
        return self._on_error == "skip"
