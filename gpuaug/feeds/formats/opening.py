"""`open_source`, which opens another tool's description of a dataset as a blend."""

import os
import re
from collections.abc import Mapping
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.feeds.blends.blend import Blend
from gpuaug.feeds.formats.files import DescriptionFiles
from gpuaug.feeds.formats.metadataset import DescriptionReader
from gpuaug.sources.storage import urls
from gpuaug.sources.storage.network import Network
from gpuaug.sources.storage.resolving import unwrap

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
        A Blend, for a Dataset or as a part of another blend. docs/blends.md has the formats.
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
    network = Network(storage_options)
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
