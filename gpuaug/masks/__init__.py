"""Stage: from a position to the patches that a model sees and those that it predicts."""
