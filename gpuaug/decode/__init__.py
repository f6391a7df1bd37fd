"""Stage: turns images' bytes into their sizes, and then a region of each into a payload.

Read base.py first: it is the `Decoder` interface. photos.py and video/decoder.py are the two
decoders, and decoding.py holds the settings that choose one.
"""
