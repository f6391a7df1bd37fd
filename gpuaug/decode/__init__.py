"""Turns images' bytes into their sizes, and then into the pixels of a region of each."""

from gpuaug.decode.decoding import Decoding
from gpuaug.decode.photos import Photos
from gpuaug.decode.pictures import MAX_PIXELS
from gpuaug.decode.regions import Way

__all__ = ["MAX_PIXELS", "Decoding", "Photos", "Way"]
