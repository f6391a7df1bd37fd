"""Stage: which sample stands at each position. It works on integers only.

Read `base` and `laps` first. Three orders map positions to sample numbers: `laps` (with `windows`),
`resampling`, and `mixture` (with `dealing` and `strands`). Two build on any of those: `selected`
(with `selection` and `lottery`) and `repeats`. `schedule` cuts the positions into global batches
and ranks' shares, and `state` saves a place among them. `seed` finds the seed of all ranks, and
`early_exits` checks that they are in the same epoch.
"""
