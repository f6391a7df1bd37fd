"""Wiring, and optional: users' functions between the source and the batch.

`joining` is the way in. `stage` gives records to each `cooker`, with a `context` that looks members
up in `stores`, and fills rows from the results. `packing` fills each row from one of the `packs`.
"""
