"""Reads other libraries' transforms as gpuaug's steps. It never imports those libraries.

Read reader.py first. classes.py and items.py serve the translations, and each other file is one
library's.
"""
