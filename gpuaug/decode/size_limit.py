"""The `max_pixels` limit, which is checked against a header before anything is decoded."""

from gpuaug.core.errors import Fault

MAX_PIXELS = 100_000_000


def check_size(height: int, width: int, max_pixels: int) -> None:
    if height * width > max_pixels:
        raise too_large(height, width, max_pixels)


def too_large(height: int, width: int, max_pixels: int) -> Fault:
    problem = f"is {width:,}x{height:,} pixels, over the limit of {max_pixels:,}"
    return Fault(problem, "Raise max_pixels")
