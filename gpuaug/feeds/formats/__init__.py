"""Reads other tools' descriptions of datasets as blends. Nothing that they name is imported.

Read `opening` first, which has `open_source`. `metadataset` and `prepared` read Energon's files,
and `multishard` WebDataset's. They find files through `files`, and walk them as `entry`'s values.
"""
