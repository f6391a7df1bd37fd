"""WebDataset tar shards as a source: finding them, indexing them, and reading members by offset."""
