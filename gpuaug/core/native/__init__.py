"""Compiles loops to machine code with numba, and keeps that code on disk."""
