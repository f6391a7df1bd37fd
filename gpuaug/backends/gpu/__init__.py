"""The Triton backend, and the staging that takes crops to the device."""
