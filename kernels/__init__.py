"""Triton kernels, one file each with its launcher. They import only torch and Triton."""
