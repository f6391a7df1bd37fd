"""Reads one label as a class number, however it is written."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

NO_LABEL = -100  # What a sample without a label gets, and what cross_entropy ignores.
# Where classes have names, this number means that a sample has none, as in Hugging Face's test
# splits and pandas' category codes. Elsewhere it is a label as any other, as of the pair -1 and 1.
UNLABELLED = -1

_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d{1,3})?")
_MAX_NUMBER_LENGTH = 1000  # Characters. Decimal overflows at a million digits.
# Around a number: white space, quotes, and the end marks of C strings and of DOS files.
_TRIM = " \t\r\n\xa0\ufeff\"'\0\x1a"


def single(label: Any) -> Any:
    """A label as a plain Python value, also from a row of labels of shape [N, 1]."""
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list | tuple) and len(label) == 1:
        return label[0].tolist() if hasattr(label[0], "tolist") else label[0]
    return label


def whole_number(label: Any) -> int | None:
    """The 64-bit integer in 7, [7], "007", "7.0" or numpy's "7.000e+00", or None for others."""
    if not isinstance(label, int | str) and _is_many(label):
        return None
    label = single(label)
    if isinstance(label, int):
        return int(label) if abs(label) < 2**63 else None
    text = str(label).strip(_TRIM)
    if len(text) > _MAX_NUMBER_LENGTH or not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text)
    return int(number) if abs(number) < 2**63 and number == int(number) else None


def _is_many(label: Any) -> bool:
    """Whether a label has many values, as a mask has, which would be slow to turn into text."""
    if isinstance(label, list | tuple):
        return len(label) != 1
    return isinstance(label, Mapping | bytes) or math.prod(getattr(label, "shape", ())) != 1
