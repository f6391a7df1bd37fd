"""LMDB files of pickled records as a source.

Read `source` first. `file` gets and puts the bytes, and `pickles` loads them without running code.
"""
