"""The limit on open files."""
