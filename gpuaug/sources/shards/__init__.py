"""WebDataset tar shards as a source, wherever they are stored.

Read `base` first: a `Shard` is an index and byte ranges, and a `Place` counts and opens shards.
`local` and `remote` implement both. `catalog` lists the shards, `census` counts their samples,
`pool` gives them by number, and `source` numbers their samples.
"""
