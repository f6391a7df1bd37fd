"""Reads the numbers that a sample holds: in an array, in nested lists, or as text."""

import json
import re
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.samples.entries import is_dict_list

_WHOLE = re.compile(r"[+-]?[0-9]{1,100}")
_REAL = re.compile(
    r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE
)
# As "0,5", "1,234,567.8" and "1.234,5", whose commas need not separate numbers.
_ONE_NUMBER = re.compile(
    r"[+-]?([0-9]*,[0-9]+(e[+-]?[0-9]+)?|[0-9]{1,3}((,[0-9]{3})+(\.[0-9]*)?|(\.[0-9]{3})+,[0-9]+))",
    re.IGNORECASE,
)
_MARKS = "\ufeff\0\x1a"  # The byte order mark of a joined file, and the ends of C's and DOS's text.


def numbers_of(content: Any, name: str, *, several: bool = False) -> NDArray[Any]:
    """Finite numbers, from an array, nested lists, or text: JSON, or rows of numbers.

    `several` says that no row is a single number, so that "100,200,300" is three.
    """
    try:
        numbers = _array(content, name, several)
    except (ValueError, TypeError, RecursionError):
        numbers = np.asarray(None)
    if numbers.dtype.kind not in "biuf":
        if is_dict_list(content):
            problem = f"has a list of dicts as its {name!r}, with {reprlib.repr(list(content[0]))}"
            entry = "json:KEY" if name == "json" else f"{name}.KEY"
            raise Fault(problem, f'Name one entry, as "{entry}"', skippable=False)
        problem = f"has {reprlib.repr(content)} as its {name!r}, which is no even array of numbers"
        raise Fault(problem, "Correct it")
    if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
        raise Fault(f"has NaN or infinity in its {name!r}", "Store a number that your loss masks")
    return numbers


def rows_of(text: str, name: str, *, several: bool = False) -> Iterator[tuple[int, list[float]]]:
    """The number and the values of each line that is not blank. Raises the sample's Fault.

    White space, semicolons or commas separate values. A comma that may be part of one is refused.
    """
    lines = [line.strip(_MARKS).strip() for line in text.splitlines()]
    for place, line in enumerate(lines, 1):
        if not line.strip(",; "):  # A spreadsheet keeps an empty row's separators.
            continue
        where = f"line {place} of its {name!r}" if len(lines) > 1 else f"its {name!r}"
        words = [word.strip() for word in line.split(";")] if ";" in line else line.split()
        if "," in line and ";" not in line:
            parts = [part.strip() for part in line.split(",")]
            is_mixed = any(len(part.split()) > 1 for part in parts)
            if not is_mixed and (several or not _ONE_NUMBER.fullmatch(line)):
                words = parts
        yield place, [_number(word, where) for word in words]


def is_json(text: str) -> bool:
    return text.lstrip().startswith("[")


def _array(content: Any, name: str, several: bool) -> NDArray[Any]:
    if isinstance(content, str):
        if is_json(content):
            return _array(json.loads(content), name, several)
        return np.squeeze([row for _, row in rows_of(content, name, several=several)])
    if isinstance(content, torch.Tensor):
        widened = content.double() if content.is_floating_point() else content  # For bfloat16.
        return widened.numpy(force=True)
    numbers = np.asarray(content)
    if numbers.dtype.kind not in "UO" or not numbers.ndim:
        return numbers
    # Each entry is read alone, since numpy makes text of the numbers beside a text.
    if any(isinstance(entry, str) and not entry.strip() for entry in content):
        raise Fault(f"has empty text among the numbers of its {name!r}", "Fill it in")
    return np.asarray([_array(entry, name, several) for entry in content])


def _number(word: str, where: str) -> float:
    if _WHOLE.fullmatch(word):
        return int(word)
    if _REAL.fullmatch(word):
        return float(word)
    if not word:
        raise Fault(f"has an empty cell in {where}", "Fill it in, or remove its separator")
    problem = f"has the text {reprlib.repr(word)} in {where}, which is no number"
    if "," in word:
        advice = "Write decimals with a point, no mark for thousands, and spaces between numbers"
        raise Fault(f"{problem}, or not clearly one", advice)
    raise Fault(problem, "Correct it")
