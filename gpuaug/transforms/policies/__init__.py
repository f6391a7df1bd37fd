"""Steps that draw a few 8-bit operations and their strengths for each sample."""
