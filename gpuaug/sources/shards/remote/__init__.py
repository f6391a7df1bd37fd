"""Shards that are not on a local disk: behind a URL, a command or standard input."""
