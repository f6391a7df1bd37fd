"""Dataset, its stand-ins and `survey`.

`wiring` builds the parts from the options. `loader` has epochs, iterators and states, `lookalike`
what scripts expect of a DataLoader, and `frameworks` and `under_lightning` what trainers need.
"""
