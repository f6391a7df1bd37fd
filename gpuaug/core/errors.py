"""The errors that gpuaug raises, and how `on_error` skips those of bad samples and shards."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

NEEDS_CLIP = "Say which frames to take, as clip=gpuaug.Clip(frames=16, fps=4) does"
# From this many failures on, a share of more than half means that the dataset is broken.
_BROKEN_FROM = {"samples": 20, "shards": 4}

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
