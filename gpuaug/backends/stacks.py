"""Moved to `gpuaug.backends.output`."""

from gpuaug.backends.output import joined as joined
