"""Video: which frames make a clip (clip.py), and decoding them (read decoder.py first).

decoder.py and video.py import PyAV, which is optional, so they are imported only if needed.
"""
