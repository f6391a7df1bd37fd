"""Wiring: turns a feed's sample numbers into batches, on threads and ahead of time.

`prefetch` keeps a few batches in the making, and a `job` is one of them. It has a `RowStage` fill
its `rows`: `images` reads, draws and decodes, and `fields` only reads.
"""
