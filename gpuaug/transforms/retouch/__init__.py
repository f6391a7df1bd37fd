"""Pillow's 8-bit operations, which policies choose among, and the steps that do one of them.

Each rounds the image to whole levels first and leaves whole levels, as Pillow's would.
"""
