"""The errors that gpuaug raises."""

from typing import NoReturn

_SKIP_HINT = ', or pass on_error="skip"'
NEEDS_CLIP = "Say which frames to take, as clip=gpuaug.Clip(frames=16, fps=4) does"


class Error(Exception):
    """The base of every gpuaug error."""


class SettingsError(Error, ValueError):
    """An argument is wrong, or cannot work with the other arguments or on this machine."""


class EndlessError(Error, TypeError):
    """len() of an endless stream. Frameworks take a TypeError to mean that there is no length."""


class DataError(Error):
    """A shard or a sample cannot be read. `key` is None when the shard as a whole is at fault."""

    def __init__(self, message: str, shard: str | None = None, key: str | None = None) -> None:
        super().__init__(message)
        self.shard = shard
        self.key = key

    @property
    def problem(self) -> str:
        """The message without the hint about skipping, for those who already skip."""
        return str(self).replace(_SKIP_HINT, "")


class Fault(Error):
    """What is wrong with a sample, said by a stage that does not know which sample it has.

    `problem` continues the sentence "sample 'x' ...". `advice` is an order with no full stop.
    """

    def __init__(self, problem: str, advice: str = "Repair or remove it") -> None:
        super().__init__(problem)
        self.problem = problem
        self.advice = advice

    def at(self, shard: str, key: str | None = None) -> DataError:
        subject = "the shard" if key is None else f"sample {key!r}"
        message = f"{shard}: {subject} {self.problem}. {self.advice}{_SKIP_HINT}."
        error = DataError(message, shard, key)
        error.__cause__ = self.__cause__
        return error


def blame_function(role: str, error: Exception) -> NoReturn:
    """Raise what a user's function raised as its sample's fault.

    gpuaug's errors that are no sample's, such as a server's being down, are never skipped.
    """
    if isinstance(error, Error) and not isinstance(error, DataError):
        raise error
    raise Fault(f"made {role} raise {error!r}", "Fix either") from error
