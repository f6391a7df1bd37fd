"""LMDB files of pickled records as a source."""
