"""Now in core/system/lifetime.py."""

from gpuaug.core.system.lifetime import Workers

__all__ = ["Workers"]
