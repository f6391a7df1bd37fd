"""Now in cli/preview.py."""

from gpuaug.cli.preview import Panels, draw

__all__ = ["Panels", "draw"]
