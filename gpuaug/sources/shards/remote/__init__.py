"""Shards behind a URL, a command or standard input.

`place` counts and opens them, `shard` finds the samples in an open one, and `mirror` gives its
bytes, from the cache where it can.
"""
