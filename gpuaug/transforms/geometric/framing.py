"""Moved to `gpuaug.transforms.geometric.sampler`."""

from gpuaug.transforms.geometric.sampler import GeometrySampler as GeometrySampler

Framer = GeometrySampler
