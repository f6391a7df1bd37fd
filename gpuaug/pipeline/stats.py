"""The former place of `Seconds`."""

from gpuaug.pipeline.rows import Seconds as Seconds
