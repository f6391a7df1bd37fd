"""Stage: turns ragged uint8 crops into a batch of images, on the CPU or on a GPU."""
