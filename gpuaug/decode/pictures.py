"""Now in decode/photos.py."""

from gpuaug.decode.photos import Picture, open_picture

__all__ = ["Picture", "open_picture"]
