"""Now in core/checks.py."""

from gpuaug.core.checks import MAX_BATCH_BYTES, MAX_POSITION, MAX_ROWS, check_batch_bytes

__all__ = ["MAX_BATCH_BYTES", "MAX_POSITION", "MAX_ROWS", "check_batch_bytes"]
