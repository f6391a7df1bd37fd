"""What a sample has beside its image and its label: label maps, boxes and values."""
