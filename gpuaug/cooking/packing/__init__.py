"""Packing: several cooked samples in each row.

A `window` of samples is cooked, the user's functions make `packs` of it, and those form a rank's
`stream`. The `feed` deals the stream out into batches, and the `stage` merges each row's pack.
"""
