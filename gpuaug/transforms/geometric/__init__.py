"""The steps that crop, resize and flip. They touch no pixel, and only move a window on the photo.

Read base.py first, then flips.py for the shortest step. layout.py turns windows into a `Layout`.
"""
