"""Stage: turns images' bytes into their sizes, and then into the pixels of a region of each."""
