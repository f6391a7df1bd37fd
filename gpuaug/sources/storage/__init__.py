"""Bytes from elsewhere: HTTP, S3, fsspec file systems and pipes, and the cache that keeps them."""
