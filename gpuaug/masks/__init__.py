"""Stage: from a position to the patches that a model sees and those that it predicts.

Read `base` first, and then `random_patch`, which is the simplest kind. Each kind has a module with
its settings and its sampler, a kernel of the same name, and native code that makes the same draws
on the host: in that module, or in one that ends in `_cpu`.
"""
