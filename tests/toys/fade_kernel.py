"""RandomFade's Triton code. It is compiled into whichever launch holds the tile already."""

import triton
import triton.language as tl


@triton.jit
def fade(r: tl.tensor, g: tl.tensor, b: tl.tensor, share: tl.tensor, mean: tl.tensor) -> tl.tuple:
    return r + share * (255.0 - r), g + share * (255.0 - g), b + share * (255.0 - b)
