"""Now in pixels/pillow_images.py."""

from gpuaug.pixels.pillow_images import numbers_of

__all__ = ["numbers_of"]
