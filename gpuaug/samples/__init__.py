"""Layer 2: takes the image, the label and the fields out of a record's members."""
