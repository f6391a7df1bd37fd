"""Groups the files of a shard into samples by key, as WebDataset names them."""

from typing import NamedTuple

from gpuaug.core.values.record import IMAGE_EXTENSIONS, kind
from gpuaug.sources.shards.strays import is_paperwork, possible_samples
from gpuaug.sources.shards.tar import Listing, TarMember

_SYSTEM_FILES = {".ds_store", "thumbs.db", "desktop.ini"}
_SYSTEM_FOLDERS = {"__MACOSX", ".ipynb_checkpoints", "@eaDir", ".git", ".thumbnails"}
_SPARE_STRAYS = 4  # So that a shard of one image may still hold a few other files.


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


def group(listing: Listing) -> tuple[list[Group], list[str]]:
    """The samples in order of first appearance, and the names of the files that belong to none."""
    found: dict[tuple[int, str], Group] = {}
    ignored = []
    scattered = False  # Whether any sample's members lie apart.
    sample: Group | None = None
    for member in listing.members:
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
    if listing.fault:
        samples = _whole(samples, listing.cut, scattered or len(samples) < len(found))
    strays = _strays(samples)
    ignored += [name for i in sorted(strays) for name in samples[i].files]
    return [sample for i, sample in enumerate(samples) if i not in strays], ignored


def key_and_extension(name: str) -> tuple[str, str]:
    """A key ends at the first dot after the last slash. A hidden file has none."""
    folder, slash, base = name.rpartition("/")
    stem, _, extension = base.partition(".")
    return stem and folder + slash + stem, extension.lower()


def is_litter(name: str) -> bool:
    """What operating systems and tools leave in folders. It is skipped silently."""
    *folders, base = name.split("/")
    if base.startswith("._") or base.lower() in _SYSTEM_FILES:
        return True
    return not _SYSTEM_FOLDERS.isdisjoint(folders)


def _join_archives(samples: list[Group]) -> list[Group]:
    """Across joined archives, a key is one sample if its members differ (images, then labels),
    and several if they do not (archives that each count from 0).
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
    """Files such as README.txt or labels.csv, which describe the set.

    Any other key without an image stays a sample, so that it is delivered or reported.
    """
    imageless = {i for i, sample in enumerate(samples) if not sample.has_image}
    strays = {i for i in imageless if all(map(is_paperwork, samples[i].files))}
    with_image = len(samples) - len(imageless)
    # Where files without images prevail, they are the samples.
    if not (imageless and with_image) or len(imageless) > with_image + _SPARE_STRAYS:
        return strays
    usual = {name for i, s in enumerate(samples) if i not in imageless for name in s.extensions}
    odd = [i for i in imageless if usual.isdisjoint(samples[i].extensions)]
    kept = possible_samples(name for i in odd for name in samples[i].files)
    return strays | {i for i in odd if kept.isdisjoint(samples[i].files)}
