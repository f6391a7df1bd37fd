"""Moved to `gpuaug.transforms.colour.jitter`."""

from gpuaug.transforms.colour.jitter import Grayscale as Grayscale
from gpuaug.transforms.colour.jitter import RandomGrayscale as RandomGrayscale
