"""Batches of one shape each, from samples that are sorted into buckets by their aspect ratio.

`bucketed` has what a user says, and `ratios` the rule that chooses a bucket. `sorted_samples`
applies that to a source, with the sizes that `headers` reads and `measuring` keeps, unless they
were given. `feed` joins the result to the buckets' order and schedule.
"""
