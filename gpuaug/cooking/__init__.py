"""Wiring, and optional: users' functions between the source and the batch.

The `kitchen` cooks records into samples, with `stores` to look members up in, and `stage` fills
rows from those. `packing` puts several samples into each row. `joining` is the way in.
"""
