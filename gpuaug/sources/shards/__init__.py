"""WebDataset tar shards as a source, wherever they are stored.

Read `base` first: a `Shard` is an index and byte ranges, and a `Place` counts and opens shards.
The `local_` and `remote_` modules implement both. `catalog` lists the shards, `verify` says which
index of each to trust, `pool` gives them by number, and `source` numbers their samples.
"""
