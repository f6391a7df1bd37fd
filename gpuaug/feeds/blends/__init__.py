"""Blends: several sources in one stream, by weight or by repetitions.

`blend` holds what the user says, `leaves` opens it as a tree, and `blended` numbers its samples and
gives them their order. A leaf of shards is a `shard_set`, whose records may be `mapped`.
"""
