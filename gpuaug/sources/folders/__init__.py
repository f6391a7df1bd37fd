"""Trees of image files as a source.

`source` has the class that users make, `listing` finds its files, `indexed` reads it in bulk for
one Dataset, and `seeks` keeps its seek indexes.
"""
