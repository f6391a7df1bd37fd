"""Models of a new source, step and mask, each in one file."""
