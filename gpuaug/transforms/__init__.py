"""Stage: from an image's size and its position to what is drawn of it."""
