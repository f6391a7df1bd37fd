"""Reads other tools' descriptions of datasets as blends. Nothing that they name is imported.

`opening` has `open_source`. Energon's metadatasets and prepared folders, and WebDataset's
multi-shard YAML, each have a module.
"""
