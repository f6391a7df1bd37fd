"""Trees of image files as a source, and the seek indexes that are kept for them."""
