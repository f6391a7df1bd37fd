"""Stage: which sample stands at each position. It works on integers only.

Read `base` and `laps` first. Three orders map positions to sample numbers: `laps` (with `windows`),
`resampling`, and `blend` (with `streams`). Two build on any of those: `selected` (with `selection`)
and `repeats`. `schedule` cuts the positions into global batches and the shares of the `ranks`, and
`state` saves a place among them. `seed` finds the seed of all ranks. Samples in buckets have their
own `bucket_schedule`, and an order for each bucket in `buckets` (with `bucket_lanes`).
"""
