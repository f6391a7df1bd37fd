"""Stage: from a position to the patches that a model sees and those that it predicts.

Read `base` first, and then `random_patch`, which is the simplest kind. Each kind has a module with
its settings, its sampler and its native code, and a kernel of the same name that draws the same.
"""
