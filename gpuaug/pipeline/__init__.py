"""Turns a feed's sample numbers into batches, on threads and ahead of time.

`prefetch` keeps a few batches in the making. A row stage fills the `rows` of each: the one in
`images` reads, draws and decodes, and the one for image=False only reads. With a layout, the
one in `laid_out` does that in two phases, which `job` runs.
"""
