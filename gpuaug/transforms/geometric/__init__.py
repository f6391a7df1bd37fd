"""The steps that crop, resize and flip."""
