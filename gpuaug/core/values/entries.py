"""A run of plain samples as one table, which spares the Python of a record for each.

A plain sample has one image, at most one label, and nothing else that is asked for.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# What a member is for, as bits.
IMAGE = 1
LABEL = 2
NO_SEEK_INDEX = -1
# Samples are read together until they have this many bytes.
RUN_BYTES = 32 << 20

_FIELDS = [
    "file",  # As in an `Extent`.
    "image_at",
    "image_size",
    "image_signature",  # As in a `MemberExtent`.
    "label_at",
    "label_size",  # 0 if there is nothing to read.
    "label_signature",
    "label",  # The label itself, if there is nothing to read.
    "seek_file",  # Or NO_SEEK_INDEX. The size follows from the image's.
    "seek_at",
    "seek_writable",
]
ENTRY = np.dtype([(name, np.int64) for name in _FIELDS])


class Entries(NamedTuple):
    table: NDArray[Any]  # An ENTRY for each sample.
    keys: list[str]
    owners: Sequence[Any]  # They keep the table's files open, and its paths in memory.
