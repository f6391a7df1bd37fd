"""Hands the storage options with which a description was read on to its Dataset."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from gpuaug.core.errors import SettingsError
from gpuaug.feeds.blends.blend import Blend, Part
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.formats.metadataset import FOLDER, Described
from gpuaug.feeds.wrappers import unwrapped
from gpuaug.sources.storage import urls


def storage_options_of(source: Any, root: Any) -> Mapping[str, Any] | None:
    """The options that `open_source` was given for this source, if any.

    They may hold credentials, and a Dataset uses one set for all URLs. So if `source` or `root` has
    a URL that was not opened with them, this raises SettingsError rather than send them there.
    """
    source = unwrapped(source)
    found = list(_options(source)) if isinstance(source, Blend | Part) else []
    if not isinstance(source, Described):
        found += _options(root)
    if any(options != found[0] for options in found):
        raise SettingsError(
            "Only some parts of the blend were opened with storage_options, or not with the same. "
            "A Dataset reads all with one set, so give it storage_options, which may be {}."
        )
    return found[0] if found else None


def _options(source: Any) -> Iterator[Mapping[str, Any]]:
    """The options of each description in `source`, and empty ones for each other URL."""
    if isinstance(source, Described):
        if source.storage_options or any(map(_has_url, source.parts)):
            yield source.storage_options
    elif isinstance(source, Blend | Part):
        for inner in _inside(source):
            yield from _options(inner)
    elif _has_url(source):
        yield {}


def _has_url(source: Any) -> bool:
    if isinstance(source, Blend | Part):
        return any(map(_has_url, _inside(source)))
    names = source.names if isinstance(source, ShardSet) else source
    names = names if isinstance(names, list | tuple | Set) else [names]
    return any(isinstance(n, str) and urls.scheme(n.removeprefix(FOLDER)) for n in names)


def _inside(source: Blend | Part) -> Sequence[Any]:
    if isinstance(source, Blend):
        return source.parts
    return [unwrapped(source.source), *(source.aux or {}).values()]
