"""Wiring, and optional: users' functions between the source and the batch.

`kitchen` cooks records into samples, with `stores` to look members up in. `feed` and `stage` join
it to the pipeline, and `packing/` puts several samples into each row.
"""
