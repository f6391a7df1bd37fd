"""Now in core/values/runs.py."""

from gpuaug.core.values.runs import ENTRY, IMAGE, LABEL, NO_SEEK_INDEX, RUN_BYTES, Entries

__all__ = ["ENTRY", "IMAGE", "LABEL", "NO_SEEK_INDEX", "RUN_BYTES", "Entries"]
