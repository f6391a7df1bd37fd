"""Triton kernels, each in one file with its launcher. They import only torch and Triton.

`resize` makes the images, `jpeg` decodes on the device through the `jpeg_` modules, and each kind
of mask has a module of its name. `random_patch` is the simplest to read first.
"""
