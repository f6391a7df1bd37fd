"""Shards on a local disk.

`place` counts and opens them, `shard` reads an open one, and `tar_file` keeps its index fresh.
"""
