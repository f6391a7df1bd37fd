"""Groups the files of a shard into samples by key, as WebDataset names them.

Strays are files that describe the whole set, such as README.md or labels.csv, and are no samples.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpuaug.core.values.record import IMAGE_EXTENSIONS, kind
from gpuaug.sources.shards.tar import TarContents, TarMember
from gpuaug.sources.split_names import split_in

_SYSTEM_FILES = {".ds_store", "thumbs.db", "desktop.ini"}
_SYSTEM_FOLDERS = {"__MACOSX", ".ipynb_checkpoints", "@eaDir", ".git", ".thumbnails"}
_SPARE_STRAYS = 4  # So that a shard of one image may still hold a few other files.

_READMES = re.compile(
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
_DESCRIPTIVE = re.compile(
    r"annot|caption|categor|checksum|config|index|instances|label|manifest|metadata|synset"
    r"|(class(es|name)?|info|list|map(ping)?|mean|meta|stat(istic)?|std|sums|summary)s?(?![a-z])"
)
_MAX_NONDESCRIPT = 4  # Documents of one kind whose names say nothing. More are a set of texts.


class Group(NamedTuple):
    """The files of one sample."""

    key: str
    members: list[tuple[str, TarMember]]  # By extension, which is there twice if a key was reused.

    @property
    def extensions(self) -> set[str]:
        return {extension for extension, _ in self.members}

    @property
    def files(self) -> list[str]:
        return [member.name for _, member in self.members]

    @property
    def has_image(self) -> bool:
        return any(kind(extension) in IMAGE_EXTENSIONS for extension, _ in self.members)


def group(contents: TarContents) -> tuple[list[Group], list[str]]:
    """The samples in order of first appearance, and the names of the files that belong to none."""
    found: dict[tuple[int, str], Group] = {}
    ignored = []
    scattered = False  # Whether any sample's members lie apart.
    sample: Group | None = None
    for member in contents.members:
        if is_litter(member.name):
            continue
        key, extension = key_and_extension(member.name)
        if key and extension:
            previous = sample
            sample = found.setdefault((member.archive, key), Group(key, []))
            scattered |= sample is not previous and bool(sample.members)
            sample.members.append((extension, member))
        else:
            ignored.append(member.name)

    samples = _join_archives(list(found.values()))
    if contents.fault:
        samples = _whole(samples, contents.cut, scattered or len(samples) < len(found))
    strays = _strays(samples)
    ignored += [name for i in sorted(strays) for name in samples[i].files]
    return [sample for i, sample in enumerate(samples) if i not in strays], ignored


def key_and_extension(name: str) -> tuple[str, str]:
    """Split a name at the first dot after the last slash. A hidden file has no key."""
    folder, slash, base = name.rpartition("/")
    stem, _, extension = base.partition(".")
    return stem and folder + slash + stem, extension.lower()


def is_litter(name: str) -> bool:
    """Whether an operating system or a tool left this file, which is then skipped silently."""
    *folders, base = name.split("/")
    if base.startswith("._") or base.lower() in _SYSTEM_FILES:
        return True
    return not _SYSTEM_FOLDERS.isdisjoint(folders)


def _join_archives(samples: list[Group]) -> list[Group]:
    """Merge the samples of concatenated archives that complete each other.

    A key is one sample if its members differ (images, then labels), and several if they do not
    (archives that each count from 0).
    """
    joined = []
    by_key: dict[str, list[Group]] = {}
    # All that an image can join. Searching `by_key` would be quadratic in the number of archives.
    imageless: dict[str, list[Group]] = {}
    for sample in samples:
        has_image = sample.has_image
        namesakes = (imageless if has_image else by_key).get(sample.key, ())
        if earlier := next((s for s in namesakes if _complete_each_other(s, sample)), None):
            earlier.members.extend(sample.members)
        else:
            joined.append(sample)
            by_key.setdefault(sample.key, []).append(sample)
            if not has_image:
                imageless.setdefault(sample.key, []).append(sample)
    return joined


def _complete_each_other(a: Group, b: Group) -> bool:
    return a.extensions.isdisjoint(b.extensions) and not (a.has_image and b.has_image)


def _whole(samples: list[Group], cut: str | None, scattered: bool) -> list[Group]:
    """In a shard that ends early, drop the samples that the end may have taken a member from."""
    if not samples:
        return []
    usual = max((sample.extensions for sample in samples), key=len)
    safe = 0 if scattered else len(samples) - 1  # So many are known to be whole.
    cut_key = cut and key_and_extension(cut)[0]
    return samples[:safe] + [
        sample
        for sample in samples[safe:]
        if not (sample.extensions < usual or sample.key == cut_key)
    ]


def _strays(samples: list[Group]) -> set[int]:
    """The positions of the groups that are strays.

    Any other key without an image stays a sample, so that it is delivered or reported.
    """
    imageless = {i for i, sample in enumerate(samples) if not sample.has_image}
    strays = {i for i in imageless if all(map(_is_readme, samples[i].files))}
    with_image = len(samples) - len(imageless)
    # Where files without images prevail, they are the samples.
    if not (imageless and with_image) or len(imageless) > with_image + _SPARE_STRAYS:
        return strays
    usual = {name for i, s in enumerate(samples) if i not in imageless for name in s.extensions}
    odd = [i for i in imageless if usual.isdisjoint(samples[i].extensions)]
    kept = possible_samples(name for i in odd for name in samples[i].files)
    return strays | {i for i in odd if kept.isdisjoint(samples[i].files)}


def _is_readme(name: str) -> bool:
    """Whether it is a file such as README.md, which is no sample in any shard."""
    return _READMES.fullmatch(name.rpartition("/")[2]) is not None


def possible_samples(names: Iterable[str]) -> set[str]:
    """Those of a shard's imageless files that may be samples, and do not plainly describe the set.

    "labels.csv", "train2017.json" and "mean.npy" describe it. "0007.txt", "cat.wav", and
    "caption_1.txt" beside "caption_2.txt" do not.
    """
    found = set()
    numbered: dict[str, list[str]] = defaultdict(list)  # By the name without its digits.
    nondescript: dict[str, list[str]] = defaultdict(list)  # By extension.
    for name in names:
        base = _base(name)
        stem, _, extension = base.partition(".")
        if not stem or _is_readme(name):
            continue
        descriptive = _DESCRIPTIVE.search(stem) or split_in(stem)
        has_digits = any(map(str.isdigit, stem))
        if kind(extension) not in _DOCUMENTS:
            if has_digits or not (descriptive and kind(extension) in _ARRAYS):
                found.add(name)
        elif has_digits and (descriptive or kind(extension) in _OF_SETS):
            numbered[re.sub(r"\d+", "", base)].append(name)
        elif has_digits:
            found.add(name)
        elif not descriptive:
            nondescript[extension].append(name)
    for groups, most in (numbered, 1), (nondescript, _MAX_NONDESCRIPT):
        for alike in groups.values():
            if len(set(map(_base, alike))) > most:
                found.update(alike)
    return found


def _base(name: str) -> str:
    return name.rpartition("/")[2].lower()
