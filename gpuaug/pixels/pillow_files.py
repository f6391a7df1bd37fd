"""Now in pixels/pillow_images.py."""

from gpuaug.pixels.pillow_images import is_turned, load, note, orientation_of

__all__ = ["is_turned", "load", "note", "orientation_of"]
