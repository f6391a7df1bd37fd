"""The steps that change colours."""
