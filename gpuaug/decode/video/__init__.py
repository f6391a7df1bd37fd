"""Video: which frames make a clip, and decoding them through PyAV."""
