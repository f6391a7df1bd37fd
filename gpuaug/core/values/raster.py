"""Now in core/values/record.py."""

from gpuaug.core.values.record import Raster

__all__ = ["Raster"]
