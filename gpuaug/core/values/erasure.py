"""The boxes that are erased as an image is stored, as the last columns of its view's table."""

import numpy as np

# kernels/store.py reads the same columns. A value in a box is centre + spread * noise, where the
# noise is standard normal. A later box covers an earlier one.
ERASURE = np.dtype(
    [
        ("top", np.float32),
        ("left", np.float32),
        ("bottom", np.float32),  # No more than `top` if the sample has no such box.
        ("right", np.float32),
        ("centre", np.float32, 3),
        ("spread", np.float32, 3),
        ("key", np.float32),  # Of the noise. It is below 2**24, and so exact.
        ("unused", np.float32),  # A table's width is even.
    ]
)
ERASURE_COLUMNS = ERASURE.itemsize // 4
