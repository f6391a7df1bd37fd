"""Reads the bytes of a run of samples in one native call, and writes their seek indexes back."""
