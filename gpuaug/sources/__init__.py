"""Stage: turns a sample's number into its record, which is a key and named members.

`base` has the interface. Tar shards, folders of images, LMDB files, map-style datasets and images
in memory implement it. A source knows nothing of the order in which it is read.
"""
