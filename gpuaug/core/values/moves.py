"""Moved to `gpuaug.core.values.spans`."""

from gpuaug.core.values.spans import Move as Move
from gpuaug.core.values.spans import Moves as Moves
from gpuaug.core.values.spans import product as product

Trail = Moves
