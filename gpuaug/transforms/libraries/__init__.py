"""Reads other libraries' transforms as gpuaug's steps. It never imports those libraries.

Read reader.py first. Each other file is one library's translation.
"""
