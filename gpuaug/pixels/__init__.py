"""Layer 2: turns a picture in any form into 8-bit RGB, or says why that would spoil it."""
