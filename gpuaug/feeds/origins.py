"""Which of the user's datasets a sample is from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuaug.core.values.record import Origin
from gpuaug.sources.base import Source


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceOrigin(Origin):
    """With the places in which a cooker can look up other members."""

    source: Source  # Already scanned. It has all samples, whatever the subset.
    aux: Mapping[str, Any] = field(default_factory=dict)  # Sources, or names of shards or folders.
    loader: str = ""  # The file and the key that name Energon's sample loader, if there is one.
