"""Now in decode/photos.py."""

from gpuaug.decode.photos import open_picture

__all__ = ["open_picture"]
