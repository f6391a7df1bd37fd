"""Tells the files that describe a set, such as labels.csv, from files that may be samples."""

import re
from collections import defaultdict
from collections.abc import Iterable

from gpuaug.core.values.record import kind
from gpuaug.samples.splits import split_in

_PAPERWORK = re.compile(
    r"(?i:readme|licen[cs]e|copying|notice)(?i:\.(txt|md|rst|html|pdf))?"
    r"|(README|LICEN[CS]E|COPYING|NOTICE)\..*"
    r"|__[^.]*__(\..*)?"  # WebDataset's own form for what is no sample.
)
# Extensions of tables, programs and the like, of which one alone is no sample, whatever its name.
_SET_EXTENSIONS = """
    arrow bat bib cff cfg csv db doc docx feather idx ini ipynb jsonl log m mat md md5 names parquet
    py r rst sh sha1 sha256 sqlite tar tgz toml tsv xls xlsx yaml yml zip
"""
_OF_SETS = frozenset(_SET_EXTENSIONS.split())
_DOCUMENTS = _OF_SETS | {"", "htm", "html", "json", "pdf", "txt", "xml"}
_ARRAYS = frozenset(("gz", "h5", "npy", "npz", "pickle", "pkl", "pt", "pth"))
_TELLING = re.compile(
    r"annot|caption|categor|checksum|config|index|instances|label|manifest|metadata|synset"
    r"|(class(es|name)?|info|list|map(ping)?|mean|meta|stat(istic)?|std|sums|summary)s?(?![a-z])"
)
_MAX_UNTELLING = 4  # Documents of one kind whose names say nothing. More are a set of texts.


def is_paperwork(name: str) -> bool:
    """Whether it is a file such as README.md, which is no sample in any shard."""
    return _PAPERWORK.fullmatch(name.rpartition("/")[2]) is not None


def possible_samples(names: Iterable[str]) -> set[str]:
    """Of the other files in a shard of images, those that do not plainly describe the set.

    "labels.csv", "train2017.json" and "mean.npy" do. "0007.txt", "cat.wav", and "caption_1.txt"
    beside "caption_2.txt" do not.
    """
    found = set()
    numbered: dict[str, list[str]] = defaultdict(list)  # By the name without its digits.
    untelling: dict[str, list[str]] = defaultdict(list)  # By extension.
    for name in names:
        base = _base(name)
        stem, _, extension = base.partition(".")
        if not stem or is_paperwork(name):
            continue
        telling = _TELLING.search(stem) or split_in(stem)
        has_digits = any(map(str.isdigit, stem))
        if kind(extension) not in _DOCUMENTS:
            if has_digits or not (telling and kind(extension) in _ARRAYS):
                found.add(name)
        elif has_digits and (telling or kind(extension) in _OF_SETS):
            numbered[re.sub(r"\d+", "", base)].append(name)
        elif has_digits:
            found.add(name)
        elif not telling:
            untelling[extension].append(name)
    for groups, most in (numbered, 1), (untelling, _MAX_UNTELLING):
        for alike in groups.values():
            if len(set(map(_base, alike))) > most:
                found.update(alike)
    return found


def _base(name: str) -> str:
    return name.rpartition("/")[2].lower()
