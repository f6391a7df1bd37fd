"""Stage: which sample stands at each position. It works on integers only.

`laps`, `resampling` and `mixture` map positions to sample numbers. `schedule` cuts the positions
into global batches and ranks' shares, and `state` saves a place among them.
"""
