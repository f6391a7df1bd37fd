"""The Dataset: it checks its settings, builds the parts and delivers batches.

`loader` has what it shares with the `standins`: epochs, iterators and states. `frameworks` notices
training frameworks that would misuse it.
"""
