"""`open_source`, and the storage options that a Dataset takes over from its result."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.feeds.blends.blend import Blend, Part
from gpuaug.feeds.blends.shard_set import ShardSet
from gpuaug.feeds.formats.files import DescriptionFiles
from gpuaug.feeds.formats.metadataset import FOLDER, Described, DescriptionReader
from gpuaug.feeds.wrappers import unwrapped
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.settings import Storage, unwrap

_VALIDATION = re.compile(r"(val|valid|validation|eval|dev|test)(?![a-z])", re.IGNORECASE)


def open_source(
    path: str | os.PathLike[str],
    *,
    split: str = "train",
    concatenate: bool | None = None,
    allow_pipe: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Blend:
    """One split of an Energon metadataset or prepared folder, or WebDataset's multi-shard YAML.

    The files are only read as data: nothing that they name is imported.

        train = gpuaug.Dataset(gpuaug.open_source("mix.yaml"), 256)
        val = gpuaug.Dataset(gpuaug.open_source("mix.yaml", split="val"), 256, shuffle=False)

    Args:
        path: A YAML file or a prepared folder, on this machine or at a URL.
        split: The split's name.
        concatenate: Give every sample once in an epoch, whatever the weights and repetitions. That
            is the default for a split with a name such as "val" or "test".
        allow_pipe: Run the `pipe:` commands that the files name, if those are in the same place as
            `path`. Otherwise they are an error.
        storage_options: As for a Dataset, which takes them over for the shards.

    Returns:
        A Blend, for a Dataset or as a part of another blend. See docs/tasks/blends.md.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise SettingsError(f"path must name a YAML file or a prepared folder, not {path!r:.80}.")
    if not isinstance(split, str):
        raise SettingsError(f'split must be a name, such as "val", not {split!r}.')
    if concatenate is None:
        concatenate = bool(_VALIDATION.match(split))
    name = unwrap(os.fspath(path))
    if not urls.scheme(name):
        name = os.path.abspath(name)  # noqa: PTH100
    concatenate = checks.flag("concatenate", concatenate)
    network = Storage(options=storage_options).network
    files = DescriptionFiles(network, name, allow_pipe=checks.flag("allow_pipe", allow_pipe))
    if network.has_options and not urls.scheme(name):
        # Who gets the options depends on all servers that local files name.
        DescriptionReader(files, concatenate, share=True, follow_urls=False).open(name, split)
    # Sharing finds out at once if files multiply beyond a blend's limits. But shared shards would
    # be opened once, and saved states have a digest of them as often as they are included.
    reader = DescriptionReader(files, concatenate, share=True)
    blend = reader.open(name, split)
    if reader.has_shared:
        blend = DescriptionReader(files, concatenate, share=False).open(name, split)
    blend.storage_options = dict(storage_options or {})
    return blend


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
