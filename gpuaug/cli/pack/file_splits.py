"""Tells the splits of parquet files by their names and their folders'."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuaug.samples.splits import is_split, split_in

# As Hugging Face names the files of any split, whatever it is called.
_HUB_NAME = re.compile(r"(?P<split>\w+(\.\w+)*)-\d{5}-of-\d{5}\b.*", re.ASCII)


def splits_of(paths: Sequence[Path]) -> list[str]:
    """The split of each, or "" if it has none.

    That is "train" for train-00000-of-00294.parquet, birds_train.parquet and train/0000.parquet.
    Where a folder and a name say different splits, it has both, so that no two are merged.
    """
    common = Path(os.path.commonpath([path.parent for path in paths]))
    return [_split_of(path, common) for path in paths]


def _split_of(path: Path, common: Path) -> str:
    words = [word for name in path.parent.relative_to(common).parts if (word := split_in(name))]
    own = split_in(path.name)
    if (match := _HUB_NAME.fullmatch(path.name)) and (own or not words):
        own = match["split"]
    if not (words or own) and is_split(common.name):
        return split_in(common.name)
    return "_".join(dict.fromkeys(filter(None, [*words, own])))
