"""A folder that runs the GPU report on a machine without a network."""
