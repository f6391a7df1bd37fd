"""Bytes from elsewhere: HTTP, S3, fsspec file systems and pipes, and the cache that keeps them.

Read `network` first, which retries over a `driver` for each kind of storage. `cache` bounds what
is kept on disk, and `trust` what a file may name. Nothing here knows what a shard is.
"""
