"""The limits that several stages share. docs/limits.md lists these and all others."""

from gpuaug.core.errors import SettingsError

MAX_ROWS = 2**20  # Of one rank's batch.
MAX_BATCH_BYTES = 64 << 30
# Orders multiply a position by their lanes, and the product must fit in an int64.
MAX_POSITION = 2**53


def check_batch_bytes(what: str, count: int, limit: int = MAX_BATCH_BYTES) -> None:
    if count > limit:
        raise SettingsError(
            f"{what} would take {count >> 20:,} MiB, and the limit is {limit >> 20:,} MiB. Lower "
            "batch_size, or the size of each row."
        )
