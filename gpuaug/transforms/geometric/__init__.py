"""The steps that crop, resize and flip. They touch no pixel, and only move a viewport on the photo.

Read base.py first, then flips.py for the shortest step. sampler.py applies them to photos.
"""
