"""Dataset, its stand-ins and `survey`.

`settings` checks the options, with `shapes` for layouts and buckets, and `wiring` builds the parts
from them. `loader` has epochs, iterators and states, `lookalike` what scripts expect of a
DataLoader, and `frameworks` and `under_lightning` what trainers need.
"""
