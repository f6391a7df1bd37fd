"""Stores, in which a cooker looks up members by name.

`store` finds a member in a dataset or a folder, `opened` holds all of a Dataset's stores, and
`lazy` is what a cooker sees of them.
"""
