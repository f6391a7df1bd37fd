"""Now in decode/base.py."""

from gpuaug.decode.base import MAX_PIXELS, check_size, too_large

__all__ = ["MAX_PIXELS", "check_size", "too_large"]
