"""Packing: several cooked samples in each row."""
